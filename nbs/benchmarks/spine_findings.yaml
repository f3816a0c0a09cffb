# Findings of a lumbar MRI, as a user would first write them. Any degree counts.
findings:
  Disc bulge:
    definition: A disc bulges beyond its vertebrae.
    terms: bulg*
  Disc herniation:
    definition: A focal protrusion, extrusion or sequestration of a disc.
    terms: herniat*, protru*, extru*, sequest*, prolaps*
  Annular tear:
    definition: A tear or fissure of a disc's annulus.
    structure: annul*
    positive: <tear>, fissur*
  Thecal sac compression:
    definition: The thecal sac is compressed or indented.
    structure: thecal sac, theca, thecal
    positive: compress*, indent*, encroach*
  Nerve root compression:
    definition: A nerve root is compressed.
    structure: nerve roots?, roots?, nerves?
    positive: compress*, imping*, encroach*
  Canal stenosis:
    definition: The spinal canal is narrowed.
    structure: canal
    positive: stenos*, narrow*, tight*
  Foraminal narrowing:
    definition: A neural foramen is narrowed or encroached on.
    structure: foram*, neural canals?
    positive: stenos*, narrow*, encroach*, compress*
  Ligamentum flavum hypertrophy:
    definition: The ligamentum flavum is thickened.
    structure: ligament* flav*
    positive: hypertroph*, thicken*
  Spondylolisthesis:
    definition: A vertebra has slipped on the one below.
    terms: "*listhesis"
  Muscle spasm:
    definition: Spasm of the back muscles, or the straightened lordosis that implies it.
    terms: spasm
