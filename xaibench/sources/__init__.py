"""Python source files: loading a spec's own, following their imports, and digests of their code."""
