import pytest

from executor_pool import Registry

from ..rig import Rig


@pytest.fixture
def serve(redis):
    """Gives a rig that serves the function as `tool`. A second call is a deploy."""
    rigs = []

    def serve(function, *others, **options):
        registry = Registry()
        for other, its_options in others:
            registry.add(other, **its_options)
        registry.add(function, name="tool", **options)
        rigs[0].deploy(registry) if rigs else rigs.append(Rig(redis, registry))
        return rigs[0]

    yield serve
    assert not [name for name in rigs[0].keys() if name.startswith(("unjudged", "judging"))]  # noqa: SIM118
    rigs[0].clear()
