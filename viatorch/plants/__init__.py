"""Plants: what an agent controls."""

from viatorch.plants.kimura import KimuraCartPole
from viatorch.plants.miyamoto import MiyamotoCartPole
from viatorch.plants.plant import Episode, Outcome, Plant, PlantError, PlantSpec

__all__ = ["Episode", "KimuraCartPole", "MiyamotoCartPole", "Outcome", "Plant", "PlantError", "PlantSpec"]
