referral: >-
  indications?, (renseignements?|contexte|informations?|données|histoire|question) cliniques?,
  motif( de l examen| de la demande)?, clinique, contexte, antécédents?, anamnèse, question( posée)?, techniques?,
  protocole, séquences, comparaison
findings: résultats?, compte rendu, description, constatations, analyse
impression: conclusions?, interprétation, au total, synthèse, impression
question: >-
  (à la )?recherche d[e']?, rechercher, éliminer, bilan d[e']?, suspicion clinique, demandée? pour, adressée? pour
negation: >-
  pas, non, ni, aucune?, absence d[e']?, plus de(?! (la moitié|50)), jamais, négati(f|ve), indemnes? d[e']?,
  exempte?s? d[e']?, (non|pas) (associée?s? à|accompagnée? d[e']?)
without: sans
negation_after: (est|sont) (exclue?s?|éliminée?s?), résorbée?
unseen: >-
  absente?s?,
  (non|pas|plus) (clairement |bien |été )?(visibles?|visualis*|vue?s?|individualis*|identifi*|retrouv*|objectiv*|décel*),
  absence de visualisation
pseudo: >-
  sans injection, non seulement, pas de (modification|changement) (du|de la), non déplacée?s?, si ce n est,
  (pas|non) (encore )?(résorbée?|régressé|disparu|consolidée?),
  (pas|absence) de (régression|résorption|diminution) (du|de la|de l)
hedge: >-
  possibles?, possiblement, suspect*, suspicion, douteu*, doute, pourrai(t|ent), pouvant, évoqu*, évocat*, éventuel*,
  équivoque, suggér*, incertain*,
  (ne (peut|pouvant|permet|permettant) (pas )?(d )?|sans pouvoir )(formellement )?(exclure|éliminer),
  sans (que l on|qu on|qu il soit possible d) (puisse )?(formellement )?(exclure|éliminer|écarter),
  ne (peut|permet) pas (d )?écarter
hedge_after: >-
  (ne (peut|pouvant|peuvent) (pas )?être|n est pas|non|pas) (formellement |totalement )?(exclue?s?|éliminée?s?|écartée?s?),
  (est|reste) (possible|suspectée?), douteu*, à confirmer, (n est |ne sont )?pas à (exclure|écarter|éliminer),
  ne (peut|peuvent) (pas )?(formellement )?(s exclure|être (formellement )?(affirmée?|infirmée?)), reste à confirmer
likely: probables?, probablement, vraisemblabl*
and: et, ainsi que?, de même que?, également
or: ou, ni, et/ou
with: avec, associée?s? à, accompagnée? d[e']?
but: >-
  mais, cependant, toutefois, en revanche, par contre, sauf, hormis, alors que, tandis que, néanmoins,
  en dehors d[e']?, malgré
beside: au contact d[ue]?, à proximité d[ue]?, en (arrière|avant) d[ue]?
link: compatibles? avec, en (rapport|lien|relation) avec, en faveur d[e']?, témoignant, traduisant, communi* avec
verb: est, sont, existe, présente(nt)?, montre(nt)?, on (note|retrouve|observe), il y a, présence d[e']?, persiste
acl: >-
  (ligaments? )?croisés?( antérieur| antéro externe)?, (ligaments? )?croisés? antérieur et postérieur, pivot central,
  lcae
mcl: >-
  lcm, lli, lct, (ligaments? )?collatéra(l|ux)( (médial|interne|tibial))?, ligament latéral interne,
  ligaments latéraux, (ligaments? )?collatéra(l|ux) (latéral|externe) et (médial|interne), ligament (médial|interne)
ligaments: ligaments, (structures|plans) ligamentaires, ligamentaires?
meniscus: >-
  ménisques?, ménisca(l|le|les|ux), méniscose, mi(?=\s?[:/]), (?<=du\s)mi, me(?=\s?[:/]), (?<=du\s)me, (?<![\d.])(?<!\d\s)ml
cartilage: cartilag*, (ostéo)?chondra(l|le|les|ux), interlignes?
marrow: moelle( osseuse)?, médullaire, sous chondra*, spongieux, trabéculaire, ostéo ?médullaire
bone: os, osseu(x|se|ses)
synovium: synovia(l|le|les|ux)
popliteal: (creux|fosse) poplitée?
soft_tissue: >-
  (parties|tissus) mo(lles|us), sous cutané*, muscl*, muscul*, graisse*, (pré|infra) ?(patellaire|rotulien)*,
  patte d oie
pcl: (ligament )?croisé postérieur
lcl: (ligament )?collatéral (latéral|externe|fibulaire), ligament latéral externe, lle
other: >-
  tendons?( rotulien| patellaire)?, ligament (patellaire|rotulien), quadric*, rétinacul*, ailerons?( rotuliens?)?,
  ilio ?tibial*, capsul*, appareil extenseur, plica( synoviale)?, kyste (para ?)?méniscal, points? d angle
place: >-
  condyl*, plateaux?, tibia, fémur, fibula, péroné, rotule, patella, trochlé*, facettes?, compartiments?,
  tricompartiment*, fémoro ?(tibia|patellaire)*, rotulien*, patellaires?
effusion: >-
  épanchements?, (lipo ?)?hémarthrose, hydarthrose, liquide (intra ?)?articulaire,
  liquide ~ ~ (articulation|articulaire|sous quadricipital|supra ?patellaire), épanchement liquidien,
  ^liquide(?=\s?:\s?\w+(\s\w+)?\W?$),
  ^(articulation|cavité articulaire)\s?: ~ ~ liquide(?!\s(dans|autour)\b),
  distension liquidienne ~ ~ (articulaire|articulation|sous quadricipital|supra ?patellaire)
synovitis: synovites?, pannus
baker: kystes? (poplité )?de baker, kystes? (synovial )?poplités?
contusion: contusions?, contusi(f|ve)*, contusionnel*, micro ?fractur*, impaction
fracture: >-
  fractur*, (rupture|interruption) (de la )?corticale, (arrachement|avulsion) osseu*, segond, enfoncement,
  trait fracturaire
arthritis: (gon|ostéo)?arthros*, (mise à nu|os à nu)
chondropathy: chondropathies?, chondromalacie, chondrolyse, ostéophyt*
tear: >-
  ruptures?, rompue?s?, déchir*, discontinu*, (solution|perte) de (la )?continuité, interr(uption|ompu)*, désins*,
  avulsion, anse de seau, arrach*, section*, désinsertion, sectionn*, dilacér*
surface: >-
  (atteign|atteint|étend|communi|ouvert|affleur|touch|extension|contact)* ~ ~ surfaces?, fissur*, fente, clivage,
  tronqué*, amput*, languette, macér*, trait (vertical|horizontal|oblique|radiaire)*, bec de perroquet,
  (atteign|atteint|étend|communi|ouvert|affleur|touch|extension|contact)* ~ ~ (faces?|bords?|versants?) (articulaire|inférieur|supérieur|libre)*
sprain: entorses?, distension, élongation, étirement
injury: lésions?, lésée?s?, atteintes?
degeneration: >-
  dégénér*, mucoïde, myxoïde, méniscose, hypersigna(l|ux), (anomalies?|modifications?) d[eu] signal,
  signal (hétérogène|anormal), extru*, cicatri*, signal (linéaire|intra)*, ^signal(?=\s(dans|au\ssein)), hétérogène
loss: >-
  pertes?, aminci*, défects?, fissur*, ulcér*, érosi*, usure, irrégul*, abrasion, pincement, disparition,
  (remaniements|modifications) dégénérati*, disparue?s?, réduction, réduite?s?, diminu*, érodée?s?, abras*, clapet,
  délamin*, érodé*, ramolli*
thickening: épaissi*, hypertroph*, prolifér*, hyperplas*, inflamm*, rehauss*, prise de contraste, franges?, villosités
oedema: (œ|oe)d[eè]m*
cyst: kystes?, kystique, collection
abnormality: anomalies?, anorma*, particularités?, patholog*, altérations?, modifications?
normal: >-
  intacte?s?, intègres?, intégrité, norma(l|le|les|ux), conservée?s?, préservée?s?, respect*, continue?s?, continuité,
  physiologique, ras, habituel*, réguli*, indemnes?, poplitée? (est )?libre, sains?, saines?, satisfaisant*,
  bonne tenue, bien tendu, en place, homogène, bien visibles?
medial: média(l|le|les|ux), internes?, mi(?=\s?[:/]), (?<=du\s)mi
lateral: latéra(l|le|les|ux), externes?, me(?=\s?[:/]), (?<=du\s)me, (?<![\d.])(?<!\d\s)ml
patellofemoral: >-
  rotule, rotulien*, patella, patellaires?, rétro ?(patellaire|rotulien)*, fémoro ?patellaires?, trochlé*, facettes?
both: deux (ménisques|compartiments), bicompartiment*, fémoro ?tibia*
everywhere: tri ?compartiment*, (trois|tous les) compartiments, (partout|dans l ensemble de l articulation)
trace: minimes?, lame, infime, traces?, minuscule
mild: >-
  petite?s?, lég(er|ère)*, discr(et|ète)*, faible*, bas grade, bénigne, débutante?s?, superficiel*, peu abondant,
  fine?, modeste, (moins de|inférieure? à) (la )?(moitié|50)
moderate: modéré*, moyen(ne)?
marked: marquée?s?, étendue?s?(?! (à|au)), importante?s?, significati*, franc(he)?, notable
severe: >-
  volumineu*, abondante?, grande?, gros(se)?, sévères?, graves?, massi(f|ve), majeure?, avancée?s?, évoluée?s?,
  haut grade, compl(et|ète)*, (sub)?totale?, transfixiant*, (pleine|toute l) épaisseur, profonde?s?,
  (plus de|supérieure? à) (la )?(moitié|50), (mise à nu|os à nu), os sous chondral (exposé|à nu),
  jusqu à l os( sous chondral)?, sévèrement
partial: partiel*, incompl*, interstitiel*
internal: intra ?ménisca*, intra ?substance
old: ancien*, chroniques?, consolidée?s?, séquell*, cicatri*, antécédent d[e']?, guérie?s?, vieille, vieux
recent: (sub)?aigu*, récente?s?
degenerative: >-
  dégénérati*, réactionnel*, arthrosique*, contrainte, hyperpression, géodes?, mécanique, surcharge, géodique,
  de stress
grade: grades?, stades?, degré, type
common: >-
  le, la, les, l, un, une, de, des, du, d, en, à, au, aux, dans, sur, par, pour, son, sa, ses, il, n, ne, qui, que,
  genou, droite?, gauche, irm, articulaire, ligament, fibres, corne, segment, antérieure?, postérieure?, fémorale?,
  tibiale?, signal, signes?, aspect, deux, épaisseur, abondance, douleurs?, trait, intra, niveau, examen, portion,
  tiers, partie, zone, région, bords?, surfaces?, insertions?, jonction, faisceaux?, paroi, taille, forme, corps,
  racine, cornes, moyen(ne)?, proximale?, distale?, supérieure?, inférieure?, radiaire, verticale?, horizontale?,
  oblique, complexe, type
anterior: antérieur
posterior: postérieur
complaint: >-
  douleurs?, gonalgies?, traumatisme, chute, torsion, accident, blocages?, instabilité, ans, patiente?, choc, ski
fibres: fibres
advice: (recommand|conseill)*, ^si(?!\sce), en cas d[e']?, risque d[e']?, (pour|afin d) (éliminer|exclure|rechercher)
disclaimer: (peut|peuvent) (passer inaperçu*|être occultes?|ne pas être visibles?)
relative: mère, père, frère, sœur, antécédents? familia*
history: antécédents? d[e']?(?=\s?\w), (rupture|fissure|déchirure) ~ ~ (suturée|réparée|opérée)
former: le premier(?=\s(est|présente))
latter: ce dernier, cette dernière, le second(?=\s(est|présente|intact|normal))
answer: oui, non, aucune?, négatif, positif, absente?, présente?
of: de, du, des, d, dans
grammar: le, la, les, l, un, une, à, au, aux, en, sur, par, pour, ne
anaphor: il(?!\s(y|existe|n)), elle, son, sa, ses, celle ci, celui ci
anatomy: >-
  poumons?, pulmonaires?, pleura*, cœur, cardiaques?, médiastin*, thora*, foie, rate, reins?, cérébr*, rachis,
  disques?, épaule, hanche
