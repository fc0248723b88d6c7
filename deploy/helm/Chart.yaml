apiVersion: v2
name: certdash
description: Find, watch and safely rotate the certificates in Kubernetes clusters
type: application
version: 0.1.0
appVersion: "0.1.0"
