apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: warmgate
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-http-version: "1.1"
    # The gateway has its own limit, and its refusal is JSON.
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    # An unstreamed reply is silent until it is complete.
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
spec:
  ingressClassName: nginx
  tls:
    - hosts: [warmgate.example.com]
      secretName: warmgate-tls
  rules:
    - host: warmgate.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: warmgate
                port: {name: http}
