import secrets

import click

from worker import values
from worker.cli.connection import connected
from worker.cli.options import with_settings
from worker.errors import ShoalError, UsageError
from worker.settings import Settings


@click.command(epilog="Example: shoal forget --topics posts --subject u7 --request dsr-981 --wait")
@click.option("--id", "id_", help="The point to forget.")
@click.option("--subject", help="The subject whose points to forget.")
@click.option("--request", help="Your reference, which the receipt repeats. Else one is made up.")
@click.option("--wait", is_flag=True, help="Wait for the receipt, and print it.")
@click.option("--timeout", default="60s", show_default=True, help="How long to wait.")
@with_settings("kafka", "input")
def forget(
    id_: str | None,
    subject: str | None,
    request: str | None,
    wait: bool,
    timeout: str,
    settings: Settings,
) -> None:
    """Remove an id or a subject for good."""
    import orjson

    from worker.kafka.sending import Sender, forget_record
    from worker.kafka.watching import await_receipt, receipts_end

    if not (id_ or subject):
        raise UsageError("give --id, --subject or both")
    try:
        timeout_s = values.duration(timeout)
    except ValueError as error:
        raise UsageError(f"timeout must be {error}") from None
    request = request or f"forget-{secrets.token_hex(8)}"
    record = forget_record(id_, subject, request)
    with connected(settings, "forgetting") as (clients, admin):
        topic = settings.input_topics()[0]
        if not admin.places([topic]):
            raise UsageError(f"topics: {topic} does not exist, so no worker would read the forget")
        start, sender = receipts_end(clients, admin), Sender(settings, clients, admin)
        sender.send(None, record)
        sender.flush()
        if not wait:
            click.echo(f"sent; the receipt for {request} will be on {clients.names.receipts}")
        elif receipt := await_receipt(clients, admin, request, start, timeout_s):
            click.echo(orjson.dumps(receipt))
        else:
            raise ShoalError(
                f"no receipt for {request} within {timeout}. The forget is on {topic}, and "
                "takes effect when workers read it: are they running, and caught up?"
            )
