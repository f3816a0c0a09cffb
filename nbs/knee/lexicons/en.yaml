referral: >-
  reason for (the )?(exam*|study|referral|request), reason, referral( question| diagnosis)?, request, clinical, hx,
  query, technique, protocol, sequences, comparisons?, complaints?, symptoms, provided history, background,
  presentation, presenting complaint, purpose, ordering diagnosis, dx,
  (clinical |relevant |patient )?(history|indications?|information|details|question|data|diagnosis|context),
  clinical notes?
findings: findings?, report, results?, description, observations?, body of report
impression: impressions?, conclusions?, opinion, summary, interpretation, comments?
question: rule out, r/o, query, clinical(ly)? (suspicion|suspected|concern)
negation: >-
  no, not, none, never, neither, nor, negative( for)?, absence of, lack of, denie[sd], deny(ing)?, free (of|from),
  rather than, instead of, resolution of, fails? to (show|reveal|demonstrate), cannot, (rules|ruled) out for,
  unremarkable for, nothing, not (associated with|accompanied by), (clear|devoid|cleared) of,
  (clearing|clearance|disappearance) of, (pertinent )?negatives,
  ^(interval |now |completely )?(resolved|cleared)(?=\s\w), (argues?|speaks?) against, no longer any,
  non(?=\s(enlarged|dilated|distended|thickened)), lacks?, interval removal of
without: without
negation_after: >-
  (is|are|was|were|been) (ruled out|excluded|negative|denied), ruled out, excluded, (has |have )?resolved, unlikely,
  not present, not the case, free(?!\s\w), (has|have) (\w+ly |since |now )?(cleared|disappeared|subsided),
  (is|are) gone, no longer (present|exists?|there),
  not (\w+ly )?(suspected|suggested|reproduced|redemonstrated|confirmed),
  none (\w+ )?(seen|identified|detected|noted|visible|evident|present), been (removed|withdrawn|drained|evacuated)
unseen: >-
  absent, non ?visuali[sz]*,
  (not|no longer|cannot be|can not be|could not be) (well |clearly |definitely |confidently )?(seen|visuali[sz]ed|visible|identified|identifiable|demonstrated|detected|evident|appreciated|observed|noted|found|discernible|delineated|traced|followed|apparent|shown),
  (not|no longer) \w+ly (seen|visuali[sz]ed|visible|identified|demonstrated|detected|evident|appreciated|apparent)
pseudo: >-
  no (significant |interval |appreciable ){0,3}(change|increase|progression) (in|of|to|from|since), not only,
  not significantly changed, not changed, gram negative, without (difficulty|contrast), whether or not, no doubt,
  not necessarily, (partially|nearly|almost|largely) resolved, if not, if any,
  (not|never) (yet |\w+ly |been ){0,2}(resolved|cleared|healed|united|improved|changed|decreased|increased|progressed|worsened|grown|subsided|disappeared),
  (no|without)( \w+)?( interval)? (change|increase|decrease|reduction|progression|improvement|resolution|worsening|growth|healing|clearing|enlargement(?=\sof\sthe\sknown))s? (in|of|to|from|since),
  (incomplete|partial|near|near complete|nearly complete|almost complete|some|slight|ensure|document|confirm|until) (interval )?(resolution|clearing|clearance)( of)?,
  (incompletely|mostly|partly|nearly completely|almost completely) (resolved|cleared),
  not (\w+ly |well )?(present|seen|visible|evident|identified|demonstrated|visuali[sz]ed|appreciated|apparent) (on|in|at) (the )?(prior|previous|earlier|comparison|last|old|lateral view|frontal view)*,
  not previously \w+, not (present|seen|visible|evident) (previously|before), without (iv|intravenous|oral) contrast,
  (with|and) (or|and) without, (fails?|failed|failure) to (resolve|heal|clear),
  no (larger|smaller|bigger|worse|better|different), not (just|merely|simply|unlike|uncommon),
  no(?=\s(more|less)\sthan), not much (change|different) (in|of|from), not (yet |\w+ly )?gone( away)?
hedge: >-
  possib*, suspect*, suspicio*, question(able|ably|ed| of), equivocal*, may, might, could, perhaps, indeterminate,
  doubtful, (concern*|worrisome) for,
  (cannot|can not|can t|could not|difficult to|unable to|not possible to|does not) (entirely |completely |definitely |fully )?(exclude|rule out),
  uncertain, unclear (if|whether), presum*, suggest(s|ing|ive|ion)?, potential*, borderline for,
  not (diagnostic|definitive|conclusive) (of|for), indefinite for, inconclusive,
  raises? ~ (question|possibility) (of|for), dubious, debatable,
  (cannot|can not|can t|could not|difficult to|unable to|not possible to|does not|do not) \w+ly (exclude|rule out),
  whether(?!\sor), (correlate|correlation) (\w+ )?for, differential( diagnosis| considerations?)?,
  consider(ations?)?(?!\s(ct|mr|us|ultra|follow|further|repeat|additional|dedicated|a\s|obtain|correl|biops|chest)),
  can (be seen|represent|reflect), (difficult|hard) to (determine|tell|say) (if|whether), apparent(?=\s\w+\s\w),
  would be difficult to exclude
hedge_after: >-
  (cannot|can not|can t|could not|not) (be )?(entirely |completely |definitely |totally |fully |confidently )?(be )?(excluded|ruled out),
  (is|are|remains?) (also )?(possible|suspected|questioned|questionable|equivocal|uncertain|a possibility|suggested),
  versus, vs, (is )?(difficult|hard) to exclude, not (be )?(assessed|evaluated|assessable),
  (is|are|remains?) (inconclusive|indeterminate|doubtful|not certain|suspicious),
  cannot be (confirmed|assessed|evaluated), (is|remains) (unclear|not clear),
  (cannot|can not|could not|not) (be )?\w+ly (be )?(excluded|ruled out),
  (should|could|may|must) (also )?be considered,
  (is|are) (also )?(a consideration|considerations|in the differential|likely|probable|favou?red),
  (may|might|could) (also )?be present
likely: probabl[ey], likely, favou?r(s|ed|ing)?
and: and, as well as, plus, also, as (is|are), likewise
or: or, nor, and/or
with: with, accompanied by, causing, resulting in, containing
but: >-
  but, however, although, though, whereas, while, yet, except( for)?, apart from, aside from, other than, besides,
  which, who, despite, because, secondary to, due to, otherwise, positive for,
  (cause|source|etiology|reason) (of|for), (?<!the\s)following, after, status post,
  only(?!\s(mild|slight|minim|moderate)*ly)
beside: >-
  adjacent to, near, next to, deep to, superficial to, behind, abutting, beneath,
  (anterior|posterior|medial|lateral) to,
  (abuts?|contacts|contacting|touching|overlies|obscur(es|ing)|projecting over|projects over|sparing|spares)(?!\s(\w+\s){0,3}*(surface|margin|edge))
link: >-
  (consistent|compatible|in keeping|in line) with, represent*, indicat(es|ing|ive of), reflect*,
  (which|that) (would|to) (suggest|indicate|represent|be)
verb: >-
  is, are, was, were, has, have, had, shows?, showed, demonstrates?, reveals?, revealed, appears?, remains?, present,
  seen, noted, identified, persists?, reports, admits, complains, there, appreciated, observed, measures?, contains?,
  looks?, seems?, lies, (visuali[sz]ed|evident|demonstrated)(?!\s(?!(in|on|at|with|within|and|or|along|to|over)\b)\w)
acl: (anterior )?cruciates?( ligaments?)?, anterior (and|&) posterior cruciate( ligaments?)?
mcl: >-
  (medial |tibial )?collaterals?( ligaments?)?, (medial|tibial) (and|&) (lateral|fibular) collateral( ligaments?)?,
  medial ligament
ligaments: ligaments, ligamentous structures, ligamentous, ligament(?=\s(injur|tear|lesion|abnormal|damage|ruptur))
meniscus: >-
  menisc(us|i|al|us s), (articular )?surfaces? of the (medial |lateral )?menisc(us|i), meniscal articular surfaces?
cartilage: cartilag*, chondral, osteochondral, (articular|chondral) surfaces, joint spaces?
marrow: marrow, subchondral( bone)?, trabecular, subcortical
bone: bones?, osseous, bony, skelet*, cortex, cortices
synovium: synovi(um|al), joint lining
popliteal: popliteal (fossa|region|space)
soft_tissue: >-
  soft tissues?, subcutaneous, muscles?, muscular, intramuscular, fat( pad)?, skin, (pre|infra) ?patellar( burs*)?,
  anserine, vastus( medialis| lateralis| intermedius)?, soleus, musculature, calf, thigh
pcl: posterior cruciates?( ligaments?)?
lcl: (lateral|fibular) collaterals?( ligaments?)?( complex)?
other: >-
  (patellar |quadriceps )?tendons?, quadriceps, (medial |lateral )?(patellar )?retinacul*,
  (medial )?patellofemoral ligament, patellar ligament, popliteus, iliotibial, extensor mechanism,
  (postero(lateral|medial)) corner, capsul*, biceps, gastrocnemius, semimembranosus, (medial )?(synovial )?plica*,
  anterolateral ligament, menisco(femoral|tibial) ligaments?, (para)?meniscal cysts?, ganglion, alignment, tracking,
  vessels, neurovascular
place: >-
  condyl*, plateaus?, plateaux, tibia, femur, fibula, fibular head, patella, trochlea*, facets?, compartments?,
  tricompartmental*, (patello ?femoral|femoro ?tibial|tibio ?femoral)( joints?)?, patellar, retropatellar, mfc, lfc
effusion: >-
  effusions?, (lipo)?ha?emarthros[ie]s, (joint|articular|synovial|suprapatellar) fluid, hydrarthrosis,
  fluid ~ ~ (joint|suprapatellar)( recess| pouch| bursa| space)?, (excess|excessive|increased|free) fluid,
  (joint|suprapatellar (recess|pouch|bursa)) ~ ~ fluid, joint distension, ^fluid(?=\s?:\s?\w+(\s\w+)?\W?$),
  ^(knee )?joint( space| cavity)?\s?: ~ ~ fluid(?!\s(in|within|around|along)\b),
  (joint|joint capsule|suprapatellar (recess|pouch|bursa)) ((is|appears|not|\w+ly) ){0,3}(un)?distended,
  disten[st]ion of the (joint|suprapatellar)*,
  (joint|joint capsule|suprapatellar (recess|pouch|bursa)) (is |appears )?non ?distended
synovitis: synovitis, synovitic, pannus, synovial (inflammation|fronds)
baker: >-
  baker( ?s)?( cysts?)?, popliteal (fossa )?(synovial )?cysts?,
  (gastrocnemi*|semimembranos*)( |/)(medial )?(semimembranos*|gastrocnemi*) (burs*|cyst),
  popliteal (fluid )?collections?, (fluid )?collection (of fluid )?(in|within) the popliteal (fossa|space)
contusion: >-
  contusions?, contused, bruis*, (trabecular )?micro ?(trabecular )?(fractur*|injur*), impaction (o?edema|injur*)
fracture: >-
  fractur*, fx, cortical (break|breach|disruption|step( off)?|discontinuity), segond, (bony|osseous) avulsion,
  broken(?= (bone|patella|fibula|tibia)), (break|breach|step) (in|of) the cortex, avulsion fragment,
  avulsion ~ ~ (eminence|tibial spine|fibular head|tuberosity),
  (tibial spine|eminence|fibular head|tuberosity) avulsion
arthritis: >-
  (osteo|gon)?arthr(itis|osis|itic), oa, degenerative joint disease, djd, bone on bone, denud*, eburnation,
  (exposed|bare) (subchondral )?bone, arthropath*
chondropathy: chondropath*, chondromalac*, chondrosis, osteophyt*
tear: >-
  tears?, torn, tearing, re ?tear, ruptur*, disrupt*, discontinu*, avuls*, transect*,
  loss of (fib(er|re) )?continuity, interrupt*, deficient, rent, severed, detach*, pulled off, gap, failure, failed,
  insufficien*, incompeten*, breach(?= of), empty notch, few (remaining |residual )?intact ~ fib(er|re)s, tore,
  (few|(hardly|barely|scarcely) any) ~ fib(er|re)s( of the ~)? ((are|remain|remaining|still|appear|left) ){0,2}(intact|continuous|in continuity)
surface: >-
  surfacing, truncat*, macerat*, blunt(ed|ing), (displaced|flipped) (meniscal )?fragment, cleavage,
  (reach|extend|contact|communicat|breach|touch|abut|involv|open|violat|extension|exit|disrupt|travers|break)* ~ ~ (*surfaces?|(articular|free|inferior|superior) (margin|edge)s?),
  ghost, double pcl, parrot beak, flipped, amputat*, split
sprain: sprain*, strain*, stretch*
injury: injur*, lesions?, damage*
degeneration: >-
  degenerat*, mucoid, myxoid,
  (intrasubstance|intrameniscal|increased|high|abnormal|altered|internal|hyperintense|heterogeneous|globular|linear) (t2 |pd )?signal,
  signal (change|alteration|increase|abnormalit|heterogeneit)*, hyperintens*, meniscosis, fray*, extru*, scar*,
  (t2|pd) (bright|hyperintense) signal, celery stalk, intermediate signal, signal(?= (confined|within|that)),
  ^signal(?=\s(in|within)\b), heterogeneous, interstitial signal, age related
loss: >-
  loss, lost, thinn(ing|ed), thin, defects?, fissur*, ulcer*, ero(sion|ded)*, wear, worn, fibrillat*, irregular*,
  softening, delaminat*, narrow*, (degenerative|arthritic) (change|disease)s?, exposed (subchondral )?bone, attenuat*,
  eroded, abra(sion|ded), blister*, roughen*, reduced, reduction, deficien*, depleted, obliterat*, crater, bare
thickening: >-
  thicken*, hypertroph*, proliferat*, hyperplas*, inflam*, enhanc*, frond*, villous, irritat*, swollen, swelling
oedema: o?edema*, bml
cyst: cysts?, cystic, collection
abnormality: abnormal*, patholog*, changes?, alterations?, findings?, disease, affected, involved, (less|more) so
normal: >-
  intact, normal(ly)?, unremarkable, preserved, maintained, continuous, continuity, within normal limits, wnl,
  physiologic*, smooth, taut, healthy, spared, ok, uninjured, integrity, homogeneous(ly)? low, sound,
  clear(?= ?[.;]|$), satisfactory, well seen, good condition, competent, pristine, undisturbed, unaffected,
  unruptured, dry, okay, fine, nad, well (visuali[sz]ed|demonstrated), unbroken, patent, adequate, capacious,
  nondistended, undistended
medial: medial(ly)?, inner(?= (menisc|compart)), mfc
lateral: lateral(ly)?, outer(?= (menisc|compart)), lfc
patellofemoral: >-
  patell(a|ar|ae), retropatellar, patello ?femoral, femoro ?patellar, trochlea*, facets?, pf, pfj,
  anterior compartment
both: >-
  both (menisci|compartments|femorotibial|tibiofemoral), either (meniscus|compartment), bicompartmental,
  femoro ?tibial, tibio ?femoral
everywhere: >-
  tri ?compartment*, (all|any|three)( three| the)? compartments?, pan ?compartment*, throughout(?!\s\w),
  (throughout|across) the (joint|knee), everywhere
trace: trace, minimal(ly)?, tiny, scant, sliver, minute, very small, punctate, borderline(?!\sfor)
mild: >-
  small, mild(ly)?, slight(ly)?, minor, low grade, little, early, shallow, subtle, modest, incipient,
  (first|second) degree, few fib(er|re)s, (less than|under|below|up to|<) ?(half|50|one half), minority, smallish,
  low volume, limited, faint, fewer than (half|50),
  superficial(ly)?(?!\s(and|fib|layer|portion|comp|mcl|medial|to\b)), milder, lesser,
  less( (severe|marked|pronounced|advanced|extensive)(ly)?)?(?!\sthan), smaller(?!\sthan)
moderate: moderate(ly)?, medium, intermediate
marked: marked(ly)?, extensive(ly)?, significant, substantial, considerable, prominent, pronounced, sizeable
severe: >-
  large, severe(ly)?, massive, huge, gross, tense, voluminous, advanced, end stage, high grade, complete(ly)?,
  total(ly)?, subtotal, full thickness, deep(?! (fib|to|layer|portion|comp|mcl|medial)), third degree,
  (more than|greater than|over|exceeding|>) ?(half|50|one half), (most|majority) of (the|its),
  down to (the )?(subchondral )?bone, bone on bone, copious, abundant, profuse, big, giant, bulky,
  near(ly)? (complete|total|full thickness), through and through, exposed (subchondral )?bone,
  (bare|exposing( the)?( subchondral)?) bone, throughout its thickness, bare, (to|reach*) (the )?(subchondral )?bone,
  few (remaining |residual )?intact ~ fib(er|re)s,
  (few|(hardly|barely|scarcely) any) ~ fib(er|re)s( of the ~)? ((are|remain|remaining|still|appear|left) ){0,2}(intact|continuous|in continuity)
partial: partial(ly)?( thickness)?, incomplete, interstitial
internal: intrasubstance, intrameniscal
old: >-
  old, chronic, healed, remote, prior, previous, sequelae?, scar*, united, consolidated, history of, status post,
  longstanding, long standing, historic*, former
recent: (sub)?acute( on chronic)?, recent, new, recurrent, re ?(tear|torn|rupture)*
degenerative: >-
  degenerative, reactive, (osteo)?arthritic, stress, overload, mechanical, (subchondral )?cyst(s|ic), non ?traumatic
grade: grades?, stage, degree, type
abbreviation: fig, approx, sig, evid, poss, prob, susp
common: >-
  the, a, an, of, in, at, on, to, for, its, it, this, that, be, by, from, as, knee, right, left, mri, mr, joint,
  ligament, fib(er|re)s, bundles?, horn, body, root, anterior, posterior, femoral, tibial, articular, signal,
  evidence, signs?, both, all, proximal, distal, mid, pain, patient, study, exam*, again, notch, intercondylar,
  course, appearance, morphology, horizontal, vertical, radial, complex, after, injury, has, have, do, does, been,
  being, into, than, any, also, still, now, well, within, above, below, about, around, over, under, between, through,
  along, across, upon, up, down, out, off, since, before, during, compared, comparison, prior, previous, today, one,
  each, same, such, so, here, where, when, what, will, would, can, should, must, following, made, note, size, sizes,
  shape, contours?, outline, calib(er|re), configuration, position, length, width, diameter, dimensions?, thickness,
  height, volumes?, amount, degree, extent, pattern, texture, echotexture, echogenicity, attenuation, density,
  intensity, areas?, foci, focus, regions?, levels?, sides?, sites?, zones?, parts?, portions?, segments?,
  components?, aspects?, surfaces?, margins?, edges?, borders?, rim, tip, apex, bases?, poles?, walls?, layers?,
  lumen, substance, parenchyma, insertions?, origins?, attachments?, footprint, junction, periphery, cent(er|re),
  third, thirds, half, remnant, stump, graft, fragments?, lines?, cleft, limits?, features?, appearances, suggestion,
  structures?, tissues?, process(es)?, images?, imaging, views?, radiographs?, films?, scans?, ct, pa, ap, xray, ray,
  ultrasound, contrast, sequences?, sagittal, coronal, axial, mm, cm, fluid, air, gas, material, clear, silhouettes?,
  shadows?, opacit*, markings, recess(es)?, spaces?, fib(er|re), fibrous, free, ridge, median, meniscocapsular,
  corner, neck, head, shaft, dome, fundus, tail, ends?, profile, recurrence, reaccumulation, return, trace, remnants,
  visuali[sz]ation, demonstration, indications?, proof
anterior: anterior
posterior: posterior
complaint: >-
  pain*, trauma, fall, fell, twist*, accident, swelling, locking, giving way, instability, injury (at|during|while),
  years? old, patient, skiing, football, blow
fibres: fib(er|re)s
artefact: motion, not (well|adequately) (seen|visuali[sz]ed), suboptimal*
shorthand: >-
  w/o=without, w/out=without, w/=with, [ec]/o(?=\s)(?<=e/o)=evidence of, s/o=suggestive of, c/w=consistent with,
  h/o=history of, s/p=status post, f/u=follow up, fhx?=family history, neg\.?=negative, -ve=negative, \+ve=positive,
  pos\.?=positive, lg\.?=large, sm\.?=small, poss\.?=possible, prob\.?=probable, susp\.?=suspected, mod\.=moderate,
  evid\.?=evidence, sig\.?=significant, rt\.?=right, lt\.?=left, n/a=not assessed,
  (is|are|was|were|has|have|does|do|did|could)n'?t=\1 not
advice: >-
  recommend*, advis(e|ed|able),
  suggest(ed)?(?=\s(ct|mri?|follow|further|repeat|clinical|correl|dedicated|additional)),
  consider(?=\s(ct|mr|us|ultra|follow|further|repeat|additional|dedicated|a\s|obtain|correl|biops|chest)),
  ^(if|should|in case of|in the event of|unless|when there is),
  if(?=\s(there|clinical|concern|symptom|pain|indicated|suspic|desired|warranted|needed|further|the\spatient|one|you)),
  (evaluate|assess|evaluation|assessment|eval|check|look|referred|screen|screening|monitor|watch|surveillance|search) for,
  please (assess|evaluate|exclude),
  (to|would|could|can) (better |further |help |definitively )?(exclude|rule out|evaluate|assess|detect|characteri[sz]e|confirm),
  risk (of|for|factors? for), predispos* to, to prevent,
  (sensitive|insensitive|sensitivity|suboptimal|inadequate|insufficient|optimi[sz]ed|tailored) (for|to|in),
  (detection|exclusion) of, (limits?|limited|limiting|precludes?) (the )?(evaluation|assessment|detection) (of|for),
  (may|can|might) (miss|obscure|mask|mimic|simulate), (counsell?ed|warned|informed|instructed) (about|of|regarding),
  (ct|mri?|arthrogra*|arthroscopy|imaging|ultrasound|sonography|scan|scintigraphy|radiographs?|views?|follow up|biopsy|contrast) ~ ~ (would|may|could|might|can|should|will)( also)? (be (more|help|use|need|requir|of|better|perform|obtain|consider)*|reveal|show|demonstrate|help|identify|clarify|provide),
  mimick(s|ing), mimics, simulat(es|ing), mistaken for, should there be,
  (is|are) suggested(?=\s(to|for|if|should|when))
disclaimer: >-
  (may|might|can|could) (not )?(be|go|remain) (\w+ly )?(missed|occult|overlooked|undetected|inapparent),
  (may|might) not (always )?be (\w+ly )?(visible|seen|detected|evident|apparent|demonstrated|detectable|visuali[sz]ed),
  (is|are) better (assessed|evaluated|detected) (by|with|on)(?<!seen\son),
  (may|might|can|could) be (obscured|masked|hidden)
relative: >-
  mother, father, brother, sister, siblings?, daughter(?!\s(cyst|nodul|lesion|aneurysm)), son, parents,
  grand(mother|father|parent)s?, aunt, uncle, cousin, wife, husband, family (history|members?), (a|degree) relatives?
history: >-
  history of, hx of, status post(?=\s(a\s)?\w+\s(tear|rupture|fracture)),
  (repair|reconstruction|meniscectomy|surgery|suture|debridement) (of|for) ~ ~ (tears?|ruptures?),
  (tears?|ruptures?) ~ ~ (been|was|were|status post) (\w+ly )?(repair*|sutured|reconstruct*|resected|debrided),
  (tear|rupture) repair, (repaired|sutured|reconstructed|resected|treated|debrided|healed) ~ (tears?|ruptures?),
  (prior|previous) ~ (tears?|ruptures?)
lookalike: >-
  mass effect, mass like, pericardial effusions?, (subcutaneous|soft tissue|surgical) emphysema,
  (fractur*|break*) (of|in|through) ~ (screw|wire|hardware|rod|nail|catheter|lead)s?,
  (screw|wire|hardware|rod|catheter|lead) fractures?, fractured ~ (screw|wire|rod|catheter|lead)s?
bearing: >-
  (medial|lateral)(ly)? (free )?(edge|margin|border|rim|third|half|tip)s?(?!\sof\sthe\s(knee|joint|tibia|femur)),
  its (medial|lateral)(?!\s(counterpart|compartment|menisc|facet|condyl|plateau)) \w+,
  (displaced|extruded|subluxed|flipped|extending|extends) (medially|laterally),
  (medial|lateral) (side|aspect|part|portion) of (its|the (posterior |anterior )?(horn|body|root))
former: the former
latter: the latter
anaphor: it, its, this, these, they, their, which, whose
answer: yes, no, none, negative, positive, absent, present
opener: there, the, no(?!\slonger)
of: of, in, within, at, involving, involves, affecting, affects, through, along, on, upon, from
grammar: >-
  the, a, an, to, for, by, as, into, than, any, both, either, its, is, are, was, were, be, been, has, have, does, do,
  did, there, that, shows, demonstrates, reveals, between, over, under, per
standing: stable, unchanged, known, again, redemonstrat*, continued, improving, improved, resolving, worsening, similar
participle: >-
  *ing, *ed, *ous
modifier: >-
  *[^a]ly, *ally, *ed, focal, diffuse, multifocal, definite, discrete, obvious, overt, frank, visible, appreciable,
  demonstrable, detectable, discernible, convincing, concerning, worrisome, suspicious, aggressive, active, acute,
  further, other, additional, new, specific, nonspecific, typical, atypical, true, non, near, very, more, most, some,
  several, multiple, multilevel, numerous, single, two, three, few, high, low, left, right, bilateral, unilateral,
  upper, lower, middle, mid, central, paracentral, peripheral, superior, inferior, proximal, distal, anterior,
  posterior, (antero|postero|supero|infero)*, ventral, dorsal, inner, outer, basal, basilar, bibasilar, apical,
  horizontal, vertical, radial, oblique, longitudinal, transverse, linear, curvilinear, complex, simple,
  circumferential, concentric, eccentric, segmental, subsegmental, patchy, nodular, globular, lobular, round, oval,
  irregular, smooth, fine, coarse, dense, continuous, broad, wide, long, short, thick, full, unstable, traumatic,
  post, degenerative, intrasubstance, midsubstance, insertional, bursal, articular, undersurface, hairline, occult,
  benign, symmetric*, asymmetric*, exiting, traversing, ascending, descending, underlying, adjacent, associated,
  secondary, primary, congenital, interval, overall, slight, somewhat, quite, fairly, top, frontal, radiographic,
  osseous, bony, wavy, lax, diminutive, discoid, bucket, handle, flap, cortical, exophytic, hypodense, hyperdense,
  hypointense, tiny, evident
anatomy: >-
  lungs?, pulmonary, pleura*, heart, cardiac, cardio(mediastin|pulmon|thorac|vascul)*, mediastin*, hil(um|a|ar),
  aort(a|ic), arter(y|ies|ial), veins?, venous, vascular*, vasculature, trachea*, bronch(us|i|ial), airways?,
  (hemi)?diaphragm*, costophrenic, ribs?, clavic*, sternum, sternal, scapula*, chest, thorax, thoracic, breasts?,
  thyroid, o?esophag(us|eal), stomach, gastric, hiatal, hiatus, bowel, colon*, duoden*, ile(um|al), jejun*,
  rect(um|al), sigmoid, appendix, liver, hepatic, gallbladder, biliary, ducts?, pancrea(s|tic), spleen, splenic,
  adrenals?, kidneys?, renal, ureters?, bladder, prostat(e|ic), uter(us|ine), ovar(y|ies|ian), adnex*,
  (lymph )?nodes?, peritone*, abdom(en|inal), pelvi[sc], brain, cerebr*, cerebell*, ventric*, sulc(i|al), cisterns?,
  pons, thalam*, pituitary, orbits?, sinus(es)?, mastoids?, skull, calvari*, spine, spinal, vertebra*, dis[ck]s?,
  cord, conus, foram*, nerves?, theca*, endplates?, cervical, lumbar, sacr(um|al), shoulders?, labr(um|al), cuff,
  (supra|infra)spinatus, subscapularis, glenoid, humer*, acromi*, elbow, wrist, hips?, acetabul*, ankle, achilles,
  burs(a|ae),
  (?!proximal|distal|femoral|tibial|normal|abnormal|residual|central)\w+(al|ar|ic|se|que|ior|ate|oid) ligament,
  lateral recess(es)?
located: left, right, bilateral, bibasilar, bibasal, biapical, multiple, scattered, persistent, persisting, residual
likewise: similarly, equally, likewise, also
definite: (of|in|within) (the|this|these)
