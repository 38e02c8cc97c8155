"""Decides where in a Ray cluster the actors run, and what each holds."""

import logging
from dataclasses import dataclass, replace

from engine.model import is_int8, shared_loader
from engine.predict import Job
from engine.runtime import find_runtime
from engine.settings import Settings
from export.errors import UsageError

log = logging.getLogger(__name__)

CORES_AN_ACTOR = 4

Resources = dict[str, float]  # as Ray names them: CPU and GPU


@dataclass(frozen=True)
class Placement:
    actors: int  # how many the live nodes hold
    cores: int  # of each
    cards: int = 0

    @classmethod
    def of(cls, settings: Settings, nodes: list[Resources]) -> "Placement":
        """Refuses a run that no live node can take, because Ray would wait for ever."""
        with_cards = [node for node in nodes if node.get("GPU", 0) >= 1]
        if settings.device.startswith("cuda") or (settings.device == "auto" and with_cards and not is_int8(settings)):
            if not with_cards:
                raise UsageError("No node of the Ray cluster has a GPU. Start one that has, or use --device cpu.")
            # Ray gives an actor as many threads of torch and BLAS as it holds cores, and tokenizing needs some too.
            spare = min(int(node.get("CPU", 0) // node["GPU"]) for node in with_cards)
            return cls(sum(int(node["GPU"]) for node in with_cards), min(spare, CORES_AN_ACTOR), 1)
        if not (cores := [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]):
            raise UsageError("No node of the Ray cluster offers a core. Start a worker node, and run this again.")
        # An actor must fit on one node.
        threads = min(settings.threads or min(CORES_AN_ACTOR, max(sum(cores) // 2, 1), min(cores)), max(cores))
        return cls(sum(count // threads for count in cores), threads)

    def warn_if_busy(self, free: Resources) -> None:
        if free.get("CPU", 0) < self.cores or free.get("GPU", 0) < self.cards:
            log.warning("Other work holds all of the Ray cluster. This run starts when some of it is free.")

    def for_worker(self, job: Job) -> Settings:
        own = {"device": "cuda"} if self.cards else {"device": "cpu", "threads": self.cores}
        precision = None if job.settings.agreement else job.manifest.precision
        return replace(job.portable_settings(), precision=precision, **own)

    def for_driver(self, jobs: list[Job]) -> list[Job]:
        """The jobs in the workers' precision, since the driver names and certifies their work."""
        runtime = find_runtime((settings := jobs[0].settings).runtime)
        if not runtime.runs_graphs:
            if jobs[0].exact.scorer.device.is_gpu != bool(self.cards):
                raise UsageError(
                    f"With --runtime {settings.runtime}, the driver and the workers need the same kind of device. "
                    "Start the command on a node with a GPU, or use --device cpu."
                )
            return jobs
        device = runtime.choose_device("auto" if self.cards else "cpu", settings.threads)
        # Without a card, a device of the kind "cuda" computes on the CPU what a card would.
        load = shared_loader(replace(device, kind="cuda") if self.cards else device)
        return [Job(job.task, job.settings, load) for job in jobs]
