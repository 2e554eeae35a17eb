# Save as .gitlab-ci.yml, in a repository that has cluster.yml and cluster.sh.
# Add the protected variable SSH_KEY, and set LBFORGE_PACKAGE to what pip should install, such as
# git+https://HOST/lbforge.git@COMMIT. The runner must reach the hosts, or their bastion, by SSH.
default:
  image: python:3.11 # It has git and ssh-agent.
  timeout: 2h
  before_script:
    - pip install "$LBFORGE_PACKAGE"

# A merge request's pipeline gets no protected variable, so it can check only the file.
validate:
  stage: test
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script: lbforge validate --skip-secrets

review:
  stage: test
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script: sh cluster.sh review

upgrade:
  stage: deploy
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: manual
  environment: cluster
  resource_group: cluster
  script: sh cluster.sh upgrade

drift:
  stage: test
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script: sh cluster.sh drift
