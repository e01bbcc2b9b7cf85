apiVersion: v2
name: svclb
description: A userspace L4 load balancer for Kubernetes LoadBalancer Services
type: application
version: 0.2.0
appVersion: 0.2.0
# The first to store ipMode. Without the -0, Helm would refuse v1.30.2-eks-1552ad0 as a pre-release.
kubeVersion: '>=1.30.0-0'
keywords: [load-balancer, k3s, servicelb]
