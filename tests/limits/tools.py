from executor_pool import Limit, Registry, RetryLater

registry = Registry()
registry.add(lambda: None, name="plain")
registry.add(lambda: None, name="hourly", limits=[Limit("customer", rate="1/h", per="ctx.tenant")])
registry.add(lambda: "spare", name="spare", effect="read")


@registry.tool
def busy():
    raise RetryLater(after="3600")


@registry.tool(effect="read", max_attempts=1, fallback="spare")
def broken():
    raise ConnectionError
