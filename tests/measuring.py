"""One measurement in this process, as a worker takes it."""

from rnnbench.cases.series import ERROR_METRICS
from rnnbench.measure import requests
from rnnbench.measure.plan import Project
from rnnbench.measure.worker import Worker


def answer(plan, series, request, root=".", **project):
    worker = Worker(start := requests.Start(plan, Project(str(root), **project), series))
    started = worker.answer(start)
    if isinstance(started, requests.Failure):
        return started
    if started.absence:
        return requests.Failure("unsupported", started.absence)
    return worker.answer(request)


def judged(plan, series, root=".", **project):
    found = answer(plan, series, requests.Judge(), root, **project)
    return vars(found) if isinstance(found, requests.Failure) else found.entry


def measured(plan, metric, series, root="."):
    if metric in ERROR_METRICS:
        return judged(plan, series, root)["metrics"][metric]
    request = requests.Profile() if metric == "memory" else requests.Time(metric)
    found = answer(plan, series, request, root)
    return vars(found) if isinstance(found, requests.Failure) else getattr(found, "memory", found)
