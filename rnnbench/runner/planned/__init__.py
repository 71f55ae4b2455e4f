"""The benchmark folder of `rnnbench run`, which is told its series instead of listing them."""
