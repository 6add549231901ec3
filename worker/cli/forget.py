import secrets

import click

from worker.cli.connection import connected
from worker.cli.options import command
from worker.config import values
from worker.config.settings import Settings
from worker.errors import ShoalError, UsageError
from worker.logs import say


@command("Kafka", example="shoal forget --name shoal --subject u7 --request dsr-981 --wait")
@click.option("--id", "id_", help="The point to forget.")
@click.option("--subject", help="The subject whose points to forget.")
@click.option("--request", help="Your reference, which the receipt repeats. Else one is made up.")
@click.option("--wait", is_flag=True, help="Wait for the receipt, and print it.")
@click.option(
    "--timeout", type=values.duration, default="60s", show_default=True, help="How long to wait."
)
def forget(
    id_: str | None,
    subject: str | None,
    request: str | None,
    wait: bool,
    timeout: float,
    settings: Settings,
) -> None:
    """Remove an id or a subject for good, from the Shoal that --name names."""
    import orjson

    from worker.operations.send import RemovalSender, await_first_start, read_secret, require_texts
    from worker.operations.snapshots import await_receipt, receipts_end
    from worker.operations.subjects import report_unowned

    if not (id_ or subject):
        raise UsageError("give --id, --subject or both")
    request = request or f"forget-{secrets.token_hex(8)}"
    require_texts(id_, subject, request)
    with connected(settings, "forgetting") as (clients, admin):
        if wait:
            await_first_start(clients, admin, timeout)
        sender = RemovalSender(clients, read_secret(settings, clients, admin))
        start = receipts_end(clients, admin)
        removal = sender.forget(id_ or "", subject or "", request)
        if not wait:
            click.echo(
                f"sent to the Shoal named {settings.name}; "
                f"the receipt for {request} will be on {clients.names.receipts}"
            )
        elif receipt := await_receipt(clients, admin, request, removal, start, timeout):
            click.echo(orjson.dumps(receipt))
            say(f"the receipt is from the Shoal named {settings.name}, and holds for no other")
            report_unowned(receipt.get("unowned", 0), receipt["removed"] > 0, "removed")
        else:
            raise ShoalError(
                f"no receipt for {request} within {values.spell_duration(timeout)}. The forget "
                f"is on {sender.topic}, and takes effect when workers read it: are they running?"
            )
