"""Every section of the config file, and how the file is loaded."""

from gateway.config.settings import Config, Limits, ModelConfig, Timeouts

__all__ = ["Config", "Limits", "ModelConfig", "Timeouts"]
