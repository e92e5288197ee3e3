# Written from k8s/chart by `python k8s/render`.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: "warmgate"
  labels:
    app.kubernetes.io/part-of: warmgate
    app.kubernetes.io/instance: "warmgate"
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-http-version: "1.1"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
spec:
  ingressClassName: "nginx"
  tls:
    - hosts: ["warmgate.example.com"]
      secretName: "warmgate-tls"
  rules:
    - host: "warmgate.example.com"
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: warmgate
                port: {name: http}
