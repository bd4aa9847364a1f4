# The roles that aws.yaml names, as a CloudFormation template. Both may use one bucket, and the head may start workers.
#   aws cloudformation deploy --stack-name graphter --template-file cluster/aws-roles.yaml \
#     --capabilities CAPABILITY_NAMED_IAM --parameter-overrides Bucket=my-bucket
Parameters:
  Bucket: {Type: String}
Resources:
  Storage:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:ListBucket", "s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
            Resource: [{"Fn::Sub": "arn:aws:s3:::${Bucket}"}, {"Fn::Sub": "arn:aws:s3:::${Bucket}/*"}]
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [{Ref: Storage}]
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [{Ref: Storage}, "arn:aws:iam::aws:policy/AmazonEC2FullAccess"]
      Policies:
        - PolicyName: start-workers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: "iam:PassRole", Resource: {"Fn::GetAtt": [WorkerRole, Arn]}}
              - {Effect: Allow, Action: "ssm:GetParameters", Resource: "arn:aws:ssm:*::parameter/aws/service/*"}
  Worker:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: graphter-worker, Roles: [{Ref: WorkerRole}]}
  Head:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: graphter-head, Roles: [{Ref: HeadRole}]}
