"""The console: pages for people, rendered here, with no script and nothing from outside."""

from fastapi import FastAPI

from sealift_agent.agent import Agent
from sealift_agent.api.console import asking, deciding, overseeing
from sealift_agent.api.console.visits import Console
from sealift_agent.api.door import Door
from sealift_agent.tasks.instance import Instance
from sealift_agent.tasks.queue import Queue
from sealift_agent.tasks.upkeep import Upkeep


def add_to(app: FastAPI, door: Door, agent: Agent, queue: Queue, upkeep: Upkeep, instance: Instance) -> None:
    console = Console(app, door, agent)
    asking.add_to(console, agent, queue, upkeep.index)
    deciding.add_to(console, agent.gateway)
    overseeing.add_to(console, agent, queue, upkeep.index, instance)
