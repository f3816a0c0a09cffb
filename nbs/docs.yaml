# The documentation site, which `make docs` builds with tools/docs.py.

# Guides and benchmarks have a page each: these first, and the rest by name.
first:
  guides: [
    first_run,
    track_your_own_movie, a_day_with_masks, train_on_sparse_annotations, one_large_movie, explain_errors, repair_a_lineage, promote_a_policy, other_tools,
    own_knee_studies, reports_to_targets, reading_with_a_model, where_to_look, site_habits, teachers, inside_a_hospital,
    did_my_change_help, blending, your_own_idea, papermill_by_hand, kaggle, clusters, settings_and_file_formats,
  ]
  benchmarks: [
    untrained_tracking, learned_real, linking_masks, learned_tracking, edit_prices_and_gates, edit_policies,
    knee_default, knee_tuning, knee_full_size, knee_formats, knee_phantom, knee_ablation, knee_competition, report_reading, report_calibration, report_targets, site_effects, distillation,
    verdicts, copies, auc_intervals, blend_search, speed_tracking, speed_graphs, speed_networks, speed_cores, gpu, speed_dicom, speed_knee, speed_growth, speed_start,
  ]

library: {base: Base, evidence: Evidence, cells: Cells, knee: Knee, app: Application, runs: Run notebooks}

# The titles of the folders that are shown as one page.
chapters:
  base: Foundations
  evidence/cases: Recognising cases
  evidence/report: The report
  cells/io: File formats
  cells/matching: Matching a lineage to its truth
  cells/simulation: Simulated embryos
  cells/nuclei: Finding nuclei without labels
  cells/linking: Linking
  cells/repair: Repairing a lineage
  cells/nets: Networks
  cells/errors: Error analysis
  cells/proposals: Proposed edits
  cells/proofreading: Proofreading
  cells/measures: Measurements
  cells/oof: Out of fold
  cells/tracking: Tracking and linking
  cells/results: Reports, replays and policy runs
  knee/io: Reading scans
  knee/preprocess: Preprocessing
  knee/nlp: The language of reports
  knee/reports: From reports to readings
  knee/llm: A language model as reader
  knee/labels: Targets
  knee/data: Tables and boxes
  knee/simulation: The simulated knee
  knee/model: The model
  knee/train: Training
  knee/analysis: Analysing a model
  app/proofreading: Proofreading without a screen
  app/kaggle: Kaggle
  app/commands: Commands
  runs: Run notebooks

quarto:
  project: {type: website}
  website:
    title: cellmri
    page-navigation: true
    page-footer: For research, not for patient care.
    navbar: {background: dark, search: true}
  format:
    html:
      theme: default  # The others fetch their fonts.
      html-math-method: mathml  # And the others their scripts.
      from: markdown-citations+lists_without_preceding_blankline
      css: docs.css
      toc: true
      toc-depth: 2
      code-copy: hover
      code-overflow: wrap
      grid: {sidebar-width: 270px, body-width: 1000px, margin-width: 200px}
