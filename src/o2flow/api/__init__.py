"""The calls behind `import o2flow`, which exports those that are public. docs/how-to/python.md is their guide."""
