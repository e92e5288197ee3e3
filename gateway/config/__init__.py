"""This package defines every section of the config file, and loads the file."""

from gateway.config.settings import Config, Limits, ModelConfig, Timeouts

__all__ = ["Config", "Limits", "ModelConfig", "Timeouts"]
