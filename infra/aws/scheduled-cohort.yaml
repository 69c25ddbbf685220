AWSTemplateFormatVersion: "2010-09-09"
Description: Refreshes a cvd study's cohorts on EMR Serverless, on an EventBridge schedule.

Parameters:
  Bucket:
    Type: String
    Description: The bucket that holds the study, in this region.
    AllowedPattern: "[a-z0-9.-]+"
  StudyPrefix:
    Type: String
    Default: study
    Description: The folder that holds study.toml, its inputs and out/.
    AllowedPattern: "[A-Za-z0-9_./-]*[A-Za-z0-9]"
  CodePrefix:
    Type: String
    Default: code
    Description: The folder that holds jobs/cohort.py and cvd-emr.tar.gz.
    AllowedPattern: "[A-Za-z0-9_./-]*[A-Za-z0-9]"
  Schedule:
    Type: String
    Default: cron(0 3 ? * MON *)
    Description: When to run, in UTC.

Resources:
  Application:
    Type: AWS::EMRServerless::Application
    Properties:
      Name: !Ref AWS::StackName
      Type: Spark
      ReleaseLabel: emr-7.10.0
      AutoStopConfiguration: {Enabled: true, IdleTimeoutMinutes: 1}
      MaximumCapacity: {Cpu: 16 vCPU, Memory: 64 GB}

  JobRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: emr-serverless.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              ArnEquals: {aws:SourceArn: !GetAtt Application.Arn}
      Policies:
        - PolicyName: read-study-write-output
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # Not limited by prefix: without this S3 answers 403, not 404, for a missing object.
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}
              - Effect: Allow
                Action: s3:GetObject
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/${StudyPrefix}/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/${CodePrefix}/*
              # All of out/, since the job purges withdrawn people from every result.
              - Effect: Allow
                Action: [s3:PutObject, s3:DeleteObject]
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/${StudyPrefix}/out/*

  SchedulerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: scheduler.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}
      Policies:
        - PolicyName: start-cohort-job
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: emr-serverless:StartJobRun
                Resource: !GetAtt Application.Arn
              - Effect: Allow
                Action: iam:PassRole
                Resource: !GetAtt JobRole.Arn
                Condition:
                  StringEquals: {iam:PassedToService: emr-serverless.amazonaws.com}

  Refresh:
    Type: AWS::Scheduler::Schedule
    Properties:
      ScheduleExpression: !Ref Schedule
      FlexibleTimeWindow: {Mode: "OFF"}
      Target:
        Arn: !Sub arn:${AWS::Partition}:scheduler:::aws-sdk:emrserverless:startJobRun
        RoleArn: !GetAtt SchedulerRole.Arn
        # cvd leaves the metadata service alone unless told; here the job's role may come from it.
        # Files are parsed by Arrow, outside the JVM, for which EMR allows only a tenth of the heap.
        Input: !Sub |
          {
            "ApplicationId": "${Application}",
            "ExecutionRoleArn": "${JobRole.Arn}",
            "ClientToken": "<aws.scheduler.execution-id>",
            "JobDriver": {
              "SparkSubmit": {
                "EntryPoint": "s3://${Bucket}/${CodePrefix}/jobs/cohort.py",
                "EntryPointArguments": ["s3://${Bucket}/${StudyPrefix}/study.toml"],
                "SparkSubmitParameters": "--conf spark.driver.memory=8g --conf spark.driver.memoryOverhead=8g --conf spark.executor.memory=8g --conf spark.executor.memoryOverhead=8g --conf spark.archives=s3://${Bucket}/${CodePrefix}/cvd-emr.tar.gz#env --conf spark.emr-serverless.driverEnv.PYSPARK_DRIVER_PYTHON=./env/bin/python --conf spark.emr-serverless.driverEnv.PYSPARK_PYTHON=./env/bin/python --conf spark.executorEnv.PYSPARK_PYTHON=./env/bin/python --conf spark.emr-serverless.driverEnv.AWS_EC2_METADATA_DISABLED=false --conf spark.executorEnv.AWS_EC2_METADATA_DISABLED=false"
              }
            }
          }
