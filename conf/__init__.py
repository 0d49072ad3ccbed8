"""The Hydra configs, installed as `viatorch.conf`."""
