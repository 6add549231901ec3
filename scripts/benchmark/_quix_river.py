"""The job as one would build it from Quix Streams and River. It runs in an environment of its own.

usage: _quix_river.py BOOTSTRAP TOPIC SECONDS. Prints the inserts that it takes in a CPU-second.
"""

import sys
import time
from typing import Any

from quixstreams import Application
from river.cluster import DenStream

bootstrap, topic, seconds = sys.argv[1:]
app = Application(bootstrap, consumer_group=f"{topic}.quix", auto_offset_reset="earliest")
# The worker's radius in degrees, and its half-life in River's ticks of 1,000 points.
model = DenStream(decaying_factor=1 / 86400, epsilon=0.225, mu=10, beta=0.2, stream_speed=1000)
inserts = 0
first_cpu_s = 0.0
began_s = 0.0
published_s = 0.0


def learn(event: dict[str, Any]) -> dict[str, Any] | None:
    global inserts, first_cpu_s, began_s, published_s
    if not inserts:
        first_cpu_s = time.process_time()
        began_s = time.monotonic()
    inserts += 1
    model.learn_one(dict(enumerate(event["point"])))
    if time.monotonic() - published_s < 1:
        return None
    published_s = time.monotonic()
    if published_s - began_s > float(seconds):
        app.stop()
    micro_clusters = model.p_micro_clusters.values()
    return {
        "centers": [list(each.calc_center(model.timestamp).values()) for each in micro_clusters]
    }


events = app.dataframe(app.topic(topic)).filter(lambda event: "point" in event)
events.apply(learn).filter(bool).to_topic(app.topic(f"{topic}.quix"))
app.run()
print(inserts / (time.process_time() - first_cpu_s))
