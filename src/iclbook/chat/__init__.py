"""Chat models, local and served, and reading their replies."""
