"""Discovery finds workers as they come and go, through Kubernetes or DNS."""
