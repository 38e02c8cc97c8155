"""Names the option that would shorten a long run."""

from engine.model import can_use_int8
from engine.predict import Job

CERTIFIABLE_ROWS = 3000  # below this, the samples of --agreement cost most of what it saves


def quicker_option(job: Job, rows: int) -> str:
    settings, scorer = job.settings, job.exact.scorer
    if (
        not (settings.agreement or settings.precision or settings.layout or job.manifest.head)
        and rows >= CERTIFIABLE_ROWS
    ):
        return "--agreement 0.95 is usually several times quicker, and certifies that 95% of predictions stay the same."
    if not settings.agreement and can_use_int8(job.manifest, scorer.device, settings):
        return "--precision int8 is quicker, and changes only near-ties."
    if not (settings.agreement or job.manifest.head) and job.manifest.shared_layout and scorer.layout == "pair":
        return "--layout shared is quicker, and changes some predictions. engine bench measures both."
    return "--shard spreads it over machines, and engine distill makes a small model that is far quicker."
