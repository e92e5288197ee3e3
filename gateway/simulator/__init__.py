"""This package simulates vLLM workers, and generates traffic for them. No model runs."""

from gateway.simulator.conversations import Conversation, conversations
from gateway.simulator.engine import Engine, EngineSpec, Job
from gateway.simulator.playback import Client, Served, Turn, play
from gateway.simulator.worker import SimulatedWorker, serving

__all__ = [
    "Client",
    "Conversation",
    "Engine",
    "EngineSpec",
    "Job",
    "Served",
    "SimulatedWorker",
    "Turn",
    "conversations",
    "play",
    "serving",
]
