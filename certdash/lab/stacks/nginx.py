"""ingress-nginx, applied by Terraform, with an admission webhook."""

from certdash.lab.api import Json
from certdash.lab.cluster import Lab
from certdash.lab.manifests import b64, manifest, pod_template, secret, service, workload
from certdash.lab.processes import wait_for
from certdash.lab.stacks.stack import Stack, webhook_configuration

NAMESPACE = "ingress-nginx"
ADMISSION = "ingress-nginx-admission"
CONTROLLER = "ingress-nginx-controller"
SERVICE = "ingress-nginx-controller-admission"
MOUNT = "/usr/local/certificates/"
CERTGEN = "kube-webhook-certgen"


def ingress_nginx(lab: Lab, *, port: int = 443, reloader: bool = False) -> Stack:
    """Pairs: ca, whose key is not in the cluster, and server, which is called at `port`."""
    stack = Stack(lab, "Terraform")
    ca = stack.issue("ca", "ingress-nginx-admission-ca", 3000, ca=True)
    server = stack.issue("server", SERVICE, 3000, ca, names=[SERVICE, f"{SERVICE}.{NAMESPACE}.svc"])
    run_job(stack, f"{ADMISSION}-create")
    data = {"ca": ca.pem, "cert": server.pem, "key": server.key_pem}
    stack.add(secret(NAMESPACE, ADMISSION, data), CERTGEN)
    stack.add(controller(reloader))
    stack.add(service(NAMESPACE, SERVICE, CONTROLLER, port=port))
    stack.add(service(NAMESPACE, CONTROLLER, CONTROLLER, type="LoadBalancer"))

    backend = {"namespace": NAMESPACE, "name": SERVICE, "port": port}
    rule = {"apiGroups": ["networking.k8s.io"], "resources": ["ingresses"]}
    hook, path = "validate.nginx.ingress.kubernetes.io", {"path": "/networking/v1/ingresses"}
    configuration = stack.add(
        webhook_configuration("Validating", ADMISSION, hook, backend | path, rule, None)
    )
    run_job(stack, f"{ADMISSION}-patch")
    webhooks = configuration["webhooks"]
    webhooks[0]["clientConfig"]["caBundle"] = b64(ca.pem)
    lab.patch(configuration["kind"], "", ADMISSION, {"webhooks": webhooks}, CERTGEN)
    return stack.settled()


def controller(reloader: bool) -> Json:
    annotations = {"reloader.stakater.com/auto": "true"} if reloader else {}
    deployment = workload(NAMESPACE, CONTROLLER, {ADMISSION: MOUNT}, annotations=annotations)
    container = deployment["spec"]["template"]["spec"]["containers"][0]
    container["name"] = "controller"
    container["args"] = [
        "/nginx-ingress-controller",
        "--validating-webhook=:8443",
        f"--validating-webhook-certificate={MOUNT}cert",
        f"--validating-webhook-key={MOUNT}key",
    ]
    return deployment


def run_job(stack: Stack, name: str) -> None:
    template = pod_template(name)
    template["spec"]["restartPolicy"] = "OnFailure"
    stack.add(manifest("Job", NAMESPACE, name, {"spec": {"template": template}}))
    wait_for(lambda: stack.lab.pods(NAMESPACE, name), f"the pod of Job {name}")
