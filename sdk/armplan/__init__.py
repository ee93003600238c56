"""Deploys neural networks to ARM Linux boards."""
