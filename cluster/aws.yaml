# For Ray's cluster launcher: a head, and spot GPU workers that come and go.
# Create the two instance profiles first, as docs/clusters.md shows. Then:
#   ray up cluster/aws.yaml; ray dashboard cluster/aws.yaml
cluster_name: graphter
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5
provider: {type: aws, region: us-west-2, cache_stopped_nodes: false}
auth: {ssh_user: ubuntu}
docker:
  image: graphter # push it, and give its full name here
  container_name: graphter
  run_options: [--env AWS_REGION=us-west-2]
  worker_run_options: [--gpus all]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it runs the driver, and no trial
    node_config:
      InstanceType: m6i.xlarge
      # Amazon's current Ubuntu with Docker and NVIDIA's driver. Ray's default is too old for today's GPUs and CUDA.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      IamInstanceProfile: {Name: graphter-head}
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 256}}]
  gpu:
    min_workers: 1
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: graphter-worker}
      BlockDeviceMappings: *disk

setup_commands: []
head_setup_commands: []
# The dashboard stays on the head's loopback, and `ray dashboard` reaches it through SSH.
head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
