# Findings of other body parts, as plainly as a user would write them.
findings:
  PTX: {definition: Pneumothorax., terms: pneumothorax}
  PLE: {definition: Pleural effusion., terms: "pleural effusion, effusion, pleural fluid"}
  CARD: {definition: A large heart., terms: cardiomegaly, structure: "heart, cardiac silhouette", positive: "enlarg*, large"}
  CONS: {definition: Consolidation., terms: "consolidation, pneumonia, airspace disease, infiltrate"}
  ATEL: {definition: Atelectasis., terms: atelecta*}
  EDEMA: {definition: Pulmonary oedema., terms: "edema, oedema"}
  NOD: {definition: A nodule or mass., terms: "nodule, mass"}
  GRAN: {definition: Granuloma., terms: granulom*}
  EMPH: {definition: Emphysema., terms: "emphysema*, copd"}
  RIB: {definition: A broken rib., structure: rib, positive: <fracture>}
  AORTA: {definition: A tortuous aorta., structure: aort*, positive: tortuo*}
  LIVER: {definition: A large liver., terms: hepatomegaly, structure: liver, positive: enlarg*}
  CBD: {definition: A dilated bile duct., structure: "bile duct, cbd", positive: dilat*}
  APP: {definition: Appendicitis., terms: appendicitis, structure: appendix, positive: "inflam*, dilat*, thicken*"}
  HYDRO: {definition: Hydronephrosis., terms: hydronephrosis}
  RCYST: {definition: A renal cyst., structure: "kidney, renal", positive: <cyst>}
  FLUID: {definition: Ascites., terms: "ascites, free fluid"}
  ICH: {definition: Intracranial bleeding., terms: "ha?emorrhage, ha?ematoma"}
  INF: {definition: Infarct., terms: infarct*}
  SHIFT: {definition: Midline shift., terms: midline shift}
  VENT: {definition: Large ventricles., terms: hydrocephalus, structure: ventric*, positive: "enlarg*, dilat*"}
  SST: {definition: A torn supraspinatus., structure: supraspinatus, positive: <tear>}
  CANAL: {definition: Canal stenosis., structure: canal, positive: "stenos*, narrow*"}
  FORAM: {definition: Foraminal stenosis., structure: foram*, positive: "stenos*, narrow*"}
