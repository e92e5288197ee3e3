from tests.support.rig import until


async def counting(gateway):
    (model,) = (await gateway.status())["models"].values()
    return model["counting"]


async def until_counting(gateway, **wanted):
    async def reached():
        return wanted.items() <= (await counting(gateway)).items()

    await until(reached)


async def ids(gateway, request):
    reply = await gateway.post(request | {"return_token_ids": True}, "/v1/budget")
    assert reply.status == 200, reply.raw
    return reply.json["token_ids"]


def drift(reply):
    assert reply.status == 200, reply.raw
    return reply.json["usage"]["prompt_tokens"] - int(reply.headers["x-warmgate-prompt-tokens"])
