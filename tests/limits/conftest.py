import pytest

from .simulation import Simulation


@pytest.fixture
def simulate(redis_server):
    """Makes a `Simulation` of tools given as name={options}."""
    made = []

    def make(**tools):
        made.append(Simulation(redis, **tools))
        return made[-1]

    with redis_server.client() as redis:
        yield make
        for simulation in made:
            simulation.clear()
