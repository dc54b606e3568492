# The service is headless, since a cluster IP would tie each caller's connection to one replica.
apiVersion: v1
kind: Service
metadata:
  name: lanewise
spec:
  clusterIP: None
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    - {name: metrics, port: 9464, targetPort: metrics}
