"""The screens, each with its routes."""
