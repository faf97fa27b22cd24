"""Stages, cross-validation and threshold tuning."""
