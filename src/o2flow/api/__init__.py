"""The calls behind `import o2flow`, which exports those that are public. docs/python.md is their guide."""
