"""Code in other frameworks, called as torch modules. A framework is imported on first use."""
