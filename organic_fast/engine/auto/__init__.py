"""The "auto" recipe, which images a source of any kind. docs/reconstructing.md describes its steps."""
