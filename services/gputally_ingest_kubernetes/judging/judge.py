"""Answers questions about jobs from one cluster's records."""

import msgspec
import yaml

from gputally.errors import InputError, NotFoundError
from gputally_core.fit.matching import Wanted
from gputally_core.fit.merging import cannot_tell
from gputally_ingest_kubernetes.facts.observation import ClusterObserver
from gputally_ingest_kubernetes.records.kinds import POD
from gputally_ingest_kubernetes.records.types import PodRecord
from gputally_ingest_kubernetes.records.waiting import waiting_job
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings
from gputally_schedulers.judging import JobQuestion, Judgement


class ClusterJudge:
    def __init__(self, observer: ClusterObserver, settings: Settings) -> None:
        self._observer = observer
        self._catalogue = load_catalogue(settings)

    async def judge(self, question: JobQuestion) -> Judgement:
        cluster, answer = self._observer.cluster, cannot_tell("Quotas, queues and affinity are not judged")
        if question.shape:
            return Judgement(answer=answer, shape=question.shape)
        pod: object = cluster.pods.get(question.waiting or "")
        if question.text:
            try:
                data = msgspec.json.encode(yaml.load(question.text, yaml.BaseLoader))
            except yaml.YAMLError:
                raise InputError("the job file is not one valid YAML document") from None
            pod = self._observer.kinds.by_name[POD].one(data)[2]
        job = waiting_job(pod, cluster.claims, cluster.served_by_dra) if isinstance(pod, PodRecord) else None
        if job:
            words = f"{job.workload}: {Wanted.of(job.shape, self._catalogue).description}"
            return Judgement(answer=answer.model_copy(update={"job": words}), shape=job.shape)
        if question.waiting:
            raise NotFoundError(f"no waiting pod is named {question.waiting!r}")
        return Judgement(answer=cannot_tell("Only a plain Pod that asks for GPUs is read"))
