title: spacy-han
description: >-
  From labelled text to an installable attention classifier. Change a variable like this:
  spacy project run all . --vars.data tickets.csv

vars:
  gpu: -1
  version: "0.1.0"
  # word2vec's threads. With 1 it is slower, and gives the same vectors every time.
  workers: 2

  # Workflow `all`
  name: han
  data: assets/downloads/imdb.jsonl
  config: configs/han.cfg
  lang: en

  # Workflow `zh`
  zh_name: bilstm
  zh_data: assets/downloads/reviews-zh.jsonl
  zh_config: configs/bilstm.cfg

  # Workflow `paper`, for the .txt.ss files of Tang et al. 2015. The samples only show the format.
  paper_name: paper
  paper_train: assets/samples/train.txt.ss
  paper_dev: assets/samples/dev.txt.ss
  paper_test: assets/samples/test.txt.ss
  paper_config: configs/han-paper.cfg

directories: [assets, corpus, vectors, training, metrics, packages]

workflows:
  all: [download, convert, vectors, train, evaluate, package, plugin]
  zh: [download-zh, convert-zh, vectors-zh, train-zh, evaluate-zh, package-zh, plugin]
  paper: [convert-paper, vectors-paper, train-paper, evaluate-paper]

commands:
  - name: plugin
    help: Build spacy-han's own wheel, which a model's wheel needs
    script:
      - python -m pip wheel . --no-deps --quiet --wheel-dir packages

  - name: download
    help: Fetch 25,000 IMDB reviews and check their hash
    script:
      - >-
        python scripts/download.py "${vars.data}"
    outputs: ["${vars.data}"]

  - name: convert
    help: Split 80/10/10 into DocBins
    script:
      - >-
        python -m spacy han convert "${vars.data}" corpus/${vars.name}
        --lang ${vars.lang} --config "${vars.config}"
    deps: ["${vars.data}"]
    outputs: ["corpus/${vars.name}"]

  - name: vectors
    help: Train word2vec on the training text
    script:
      - >-
        python -m spacy han vectors corpus/${vars.name}/train.spacy vectors/${vars.name}
        --lang ${vars.lang} --config "${vars.config}" --workers ${vars.workers}
    deps: ["corpus/${vars.name}/train.spacy"]
    outputs: ["vectors/${vars.name}"]

  - name: train
    help: Train, then calibrate on the dev set
    script:
      - >-
        python scripts/fit_config.py "${vars.config}" corpus/${vars.name} training/${vars.name}/config.cfg
      - >-
        python -m spacy train training/${vars.name}/config.cfg --output training/${vars.name}
        --paths.train corpus/${vars.name}/train.spacy --paths.dev corpus/${vars.name}/dev.spacy
        --paths.vectors vectors/${vars.name} --nlp.lang ${vars.lang} --gpu-id ${vars.gpu}
      - >-
        python -m spacy han calibrate training/${vars.name}/model-best corpus/${vars.name}/dev.spacy
        --gpu-id ${vars.gpu}
    deps: ["${vars.config}", "corpus/${vars.name}", "vectors/${vars.name}"]
    outputs: ["training/${vars.name}/model-best"]

  - name: evaluate
    help: Measure the model on the test set
    script:
      - >-
        python -m spacy han evaluate training/${vars.name}/model-best corpus/${vars.name}/test.spacy
        --output metrics/${vars.name}.json --html metrics/${vars.name}.html --gpu-id ${vars.gpu}
    deps: ["training/${vars.name}/model-best", "corpus/${vars.name}/test.spacy"]
    outputs: ["metrics/${vars.name}.json"]

  - name: package
    help: Build the model's wheel with `spacy package`
    script:
      - >-
        python -m spacy han package training/${vars.name}/model-best packages
        --name ${vars.name} --version ${vars.version}
    deps: ["training/${vars.name}/model-best"]
    outputs: ["packages/${vars.lang}_${vars.name}-${vars.version}-py3-none-any.whl"]

  - name: download-zh
    help: Fetch 17,000 Chinese reviews and check their hash
    script:
      - >-
        python scripts/download.py "${vars.zh_data}"
    outputs: ["${vars.zh_data}"]

  - name: convert-zh
    help: Split 80/10/10 into DocBins
    script:
      - >-
        python -m spacy han convert "${vars.zh_data}" corpus/${vars.zh_name}
        --lang zh --config "${vars.zh_config}"
    deps: ["${vars.zh_data}"]
    outputs: ["corpus/${vars.zh_name}"]

  - name: vectors-zh
    help: Train word2vec on the training text
    script:
      - >-
        python -m spacy han vectors corpus/${vars.zh_name}/train.spacy vectors/${vars.zh_name}
        --lang zh --config "${vars.zh_config}" --workers ${vars.workers}
    deps: ["corpus/${vars.zh_name}/train.spacy"]
    outputs: ["vectors/${vars.zh_name}"]

  - name: train-zh
    help: Train, then calibrate on the dev set
    script:
      - >-
        python scripts/fit_config.py "${vars.zh_config}" corpus/${vars.zh_name} training/${vars.zh_name}/config.cfg
      - >-
        python -m spacy train training/${vars.zh_name}/config.cfg --output training/${vars.zh_name}
        --paths.train corpus/${vars.zh_name}/train.spacy --paths.dev corpus/${vars.zh_name}/dev.spacy
        --paths.vectors vectors/${vars.zh_name} --nlp.lang zh --gpu-id ${vars.gpu}
      - >-
        python -m spacy han calibrate training/${vars.zh_name}/model-best corpus/${vars.zh_name}/dev.spacy
        --gpu-id ${vars.gpu}
    deps: ["${vars.zh_config}", "corpus/${vars.zh_name}", "vectors/${vars.zh_name}"]
    outputs: ["training/${vars.zh_name}/model-best"]

  - name: evaluate-zh
    help: Measure the model on the test set
    script:
      - >-
        python -m spacy han evaluate training/${vars.zh_name}/model-best corpus/${vars.zh_name}/test.spacy
        --output metrics/${vars.zh_name}.json --html metrics/${vars.zh_name}.html --gpu-id ${vars.gpu}
    deps: ["training/${vars.zh_name}/model-best", "corpus/${vars.zh_name}/test.spacy"]
    outputs: ["metrics/${vars.zh_name}.json"]

  - name: package-zh
    help: Build the model's wheel with `spacy package`
    script:
      - >-
        python -m spacy han package training/${vars.zh_name}/model-best packages
        --name ${vars.zh_name} --version ${vars.version}
    deps: ["training/${vars.zh_name}/model-best"]
    outputs: ["packages/zh_${vars.zh_name}-${vars.version}-py3-none-any.whl"]

  - name: convert-paper
    help: Make DocBins that keep the files' tokens and sentences
    script:
      - >-
        python -m spacy han convert "${vars.paper_train}" corpus/${vars.paper_name}
        --dev "${vars.paper_dev}" --test "${vars.paper_test}" --lang ${vars.lang}
    # With no outputs this always runs. spaCy would join a list of three variables into one dependency.

  - name: vectors-paper
    help: Train word2vec on the training text
    script:
      - >-
        python -m spacy han vectors corpus/${vars.paper_name}/train.spacy vectors/${vars.paper_name}
        --lang ${vars.lang} --config "${vars.paper_config}" --workers ${vars.workers}
    deps: ["corpus/${vars.paper_name}/train.spacy"]
    outputs: ["vectors/${vars.paper_name}"]

  - name: train-paper
    help: Train, then calibrate on the dev set
    script:
      - >-
        python -m spacy train "${vars.paper_config}" --output training/${vars.paper_name}
        --paths.train corpus/${vars.paper_name}/train.spacy --paths.dev corpus/${vars.paper_name}/dev.spacy
        --paths.vectors vectors/${vars.paper_name} --nlp.lang ${vars.lang} --gpu-id ${vars.gpu}
      - >-
        python -m spacy han calibrate training/${vars.paper_name}/model-best corpus/${vars.paper_name}/dev.spacy
        --gpu-id ${vars.gpu}
    deps: ["${vars.paper_config}", "corpus/${vars.paper_name}", "vectors/${vars.paper_name}"]
    outputs: ["training/${vars.paper_name}/model-best"]

  - name: evaluate-paper
    help: Measure the model on the test set
    script:
      - >-
        python -m spacy han evaluate training/${vars.paper_name}/model-best corpus/${vars.paper_name}/test.spacy
        --output metrics/${vars.paper_name}.json --html metrics/${vars.paper_name}.html --gpu-id ${vars.gpu}
    deps: ["training/${vars.paper_name}/model-best", "corpus/${vars.paper_name}/test.spacy"]
    outputs: ["metrics/${vars.paper_name}.json"]
