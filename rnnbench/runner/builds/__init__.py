"""Builds: some code, in an environment with some packages, ready to be measured."""
