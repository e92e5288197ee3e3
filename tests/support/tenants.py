"""Config and headers for tenants whose key is their name with `-key`."""


def secret(folder, value):
    path = folder / f"{value}.secret"
    path.write_text(value + "\n")
    return {"file": str(path)}


def tenancy(folder, **tenants):
    keyed = {
        name: {"keys": [secret(folder, f"{name}-key")], **own} for name, own in tenants.items()
    }
    return {"tenants": keyed, "salt_secret": secret(folder, "pepper")}


def sent_by(name):
    return {"Authorization": f"Bearer {name}-key"}
