"""The latent factor model."""
