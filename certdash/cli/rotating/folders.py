"""`rotate --output`: edits a checkout, and stores and writes nothing else."""

from pathlib import Path

from certdash.cli.terminal import say
from certdash.errors import Exit
from certdash.gitops.trees import write_folder
from certdash.rotation.actions.commits import Commit
from certdash.rotation.checkouts import Checkout
from certdash.rotation.clusters.connections import Connections
from certdash.rotation.goals import Output
from certdash.rotation.planner.draft import PlanResult


def edit(planned: PlanResult, output: Output, connections: Connections) -> int:
    """Only the first phase: the next is safe only once the pods have been restarted."""
    plan, folder = planned.plan, Path(output.folder)
    steps = [(s.phase, s.action) for s in planned.steps if isinstance(s.action, Commit)]
    commits = [action for phase, action in steps if phase == steps[0][0]]
    checkout = Checkout.of_folder(output, connections.client(plan.target.cluster))
    files = checkout.edit(commits, planned.contents).files
    write_folder(folder, files)
    for path in files:
        say(f"Changed {folder / path}")
    say(f"{'The' if files else 'No file needed a change, and the'} cluster was left alone.", "ok")
    mounted = [each.obj.ref for each in commits if each.obj.ref.namespace]
    if plan.hand_over:
        target = f"{plan.target.ref.namespace}/{plan.target.ref.name}"
        say("Commit and push. Once the Certificate is Ready, restart what uses the Secret:")
        say(f"  certdash rotate {target} --restart")
        return Exit.OK
    if mounted:
        say("Commit and push. Once the change is applied, restart what uses it:")
    for ref in mounted:
        say(f"  certdash rotate {ref.namespace}/{ref.kind.lower()}/{ref.name} --restart")
    if len(commits) < len(steps):
        then = "remove the old CA from each bundle with --remove-ca"
        if not any(edit.is_pair for each in commits for edit in each.edits):
            then = "run this command again for the next phase"
        say(f"That was only the first of {len(plan.phases)} phases. Afterwards, {then}.", "warning")
    return Exit.OK
