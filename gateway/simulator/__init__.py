"""The simulator has stand-ins for vLLM workers, and traffic for them. No model runs."""

from gateway.simulator.conversations import conversations
from gateway.simulator.engine import EngineSpec, SimulatedEngine
from gateway.simulator.playback import Client, Served, Turn, play
from gateway.simulator.worker import SimulatedWorker, serving

__all__ = [
    "Client",
    "EngineSpec",
    "Served",
    "SimulatedEngine",
    "SimulatedWorker",
    "Turn",
    "conversations",
    "play",
    "serving",
]
