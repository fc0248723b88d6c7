"""Plans new Secrets: all of them, or none."""

from certdash.rotation.actions import objects
from certdash.rotation.actions.writes import Create
from certdash.rotation.goals import CreateSecrets
from certdash.rotation.plan import ClusterObject
from certdash.rotation.planner.draft import Draft


def plan_secrets(draft: Draft, goal: CreateSecrets) -> None:
    phase = draft.begin("Create the Secrets")
    for note in goal.notes:
        draft.note(note)
    for secret in goal.secrets:
        obj = ClusterObject(draft.target.cluster, secret.ref)
        if draft.context.reader.allows(obj) and draft.context.reader.object(obj):
            message = f"{obj} exists already. Choose another name, or rotate it."
            draft.problem("exists", message, obj)
        manifest = objects.encode_manifest({"type": secret.type}, [])
        values = {key: draft.keep(value) for key, value in secret.data.items()}
        phase.first_steps.append(Create(values, draft.keep(manifest), obj=obj))
