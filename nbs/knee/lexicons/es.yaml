referral: >-
  (datos|información|historia|indicación|sospecha|juicio|diagnóstico|antecedentes|contexto|orientación|pregunta) (clínic*|diagnóstica),
  motivo( de(l| la)? (consulta|estudio|solicitud|exploración|petición|examen))?, indicación, indicaciones,
  antecedentes, clínica, historia, anamnesis, técnica, protocolo, secuencias, comparación, justificación, datos,
  diagnóstico (presuntivo|de sospecha|de envío), solicitud, petición, pregunta
findings: hallazgos, informe, resultados?, descripción
impression: conclusi(ón|ones), impresión( diagnóstica)?, comentarios?, resumen, opinión, diagnóstico
question: >-
  descartar, descártese, valorar, evaluar, se solicita, sospecha clínica, remitid[oa] (por|para),
  derivad[oa] (por|para)
negation: >-
  no, ni, ausencia de, ningún, ninguna, ninguno, tampoco, negativ[oa]s?( para)?, se descartan?, libres? de, nunca,
  no (asociad[oa]s? a|acompañad[oa]s? de|se asocia a|se acompaña de)
without: sin
negation_after: descartad[oa]s?, resuelt[oa]s?
unseen: >-
  ausentes?,
  no (se )?(logra |consigue |puede )?(observ|visualiz|identific|apreci|evidenci|detect|reconoc|objetiv|demuestr|delimit|defin|distingu)*,
  no se ven?, no (es |son )?visibles?, falta de visualización, (ausencia de|no) visualización
pseudo: >-
  sin embargo, no obstante, no s[oó]lo, sin contraste, sin cambios (en|del?|respecto),
  si no(?=\s(total|complet|grave|sever|gran)),
  no (se )?(ha|han) (resuelto|desaparecido|consolidado|disminuido|mejorado|cambiado),
  sin (resolución|mejoría|disminución) del?, no resuelt[oa]s?
hedge: >-
  posibles?, posiblemente, posibilidad, sospech*, dudos[oa]s?, dudas?, podrían?, pudiera,
  puede(n)? (corresponder|representar|tratarse), sugestiv*, sugerente*, sugier*,
  (no|sin) (se )?(puede|pueden|pudiendo|poder|permite|es posible|pueda) (descartar|excluir)(se)?,
  sin (descartar|excluir), no se (descartan?|excluyen?), cuestionable, equívoc*, aparente, quizás?, indeterminad*,
  interrogante, no concluyente, inespecífic[oa] para,
  (no|sin) (se )?(puede|pueden|pudiendo|poder|permite) \w+ (descartar|excluir)(se)?
hedge_after: >-
  no (se )?pueden? (descartar|excluir)(se)?, no descartable, dudos[oa]s?, a (descartar|confirmar), no valorable,
  versus, vs
likely: probables?, probablemente
and: y, e, así como, además( de)?, también, al igual que
or: o, u, ni, y/o
with: con, junto (a|con), acompañad[oa] de, que asocia, asociad[oa] a
but: >-
  pero, aunque, sin embargo, no obstante, salvo, excepto, mientras( que)?, si bien, a excepción de, únicamente, sólo,
  sí(?= (se|hay|existe))
beside: adyacentes? al?, próxim[oa] al?, por (detrás|delante) del?, cerca del?
link: >-
  compatibles? con, en relación (con|a), concordante con, consistente con, en contacto con, contacta* con,
  comunica* con
verb: >-
  se (observ|apreci|identific|visualiz|evidenci|detect)*, hay, existen?, presentan?, muestran?, es, son, están?,
  persisten?, presencia de
acl: (ligamentos? )?cruzados?( anterior)?, (ligamentos? )?cruzados? anterior y posterior, pivote central
mcl: >-
  lcm, lli, lci, (ligamentos? )?colateral(es)?( (medial|interno|tibial))?, ligamento lateral interno,
  ligamentos laterales, (ligamentos? )?colateral(es)? (lateral|externo) [ye] (medial|interno),
  ligamento (medial|interno)
ligaments: ligamentos, estructuras ligament*, ligamentos[oa]s?, ligamentari*
meniscus: >-
  meniscos?, meniscal(es)?, meniscopatía, mi(?=\s?[:/]), (?<=del\s)mi, me(?=\s?[:/]), (?<=del\s)me, (?<=/)me,
  meniscosis, raíz (posterior |anterior )?(interna|externa|medial|lateral)
cartilage: cartílagos?, cartilagin*, (osteo)?condral(es)?, espacios? articular(es)?, interlínea
marrow: médula( ósea)?, medular, subcondral(es)?, trabecular, esponjosa
bone: óse[oa]s?, huesos?
synovium: sinovial(es)?, sinovia, membrana sinovial
popliteal: (hueco|fosa|región) poplíte[oa]
soft_tissue: (partes|tejidos) bland[oa]s, subcutáne*, muscul*, grasa, (pre|infra) ?(r?rotulian|patelar)*, pata de ganso
pcl: (ligamento )?cruzado posterior
lcl: (ligamento )?colateral (lateral|externo|peroneo), ligamento lateral externo, lle, lce
other: >-
  tend(ón|ones)( rotuliano| patelar)?, ligamento (rotuliano|patelar), cuádriceps, cuadricipital, retinácul*,
  aler(ón|ones)*, poplíteo, iliotibial, cápsula, aparato extensor, plica( sinovial)?, quiste (para)?meniscal, ganglión
place: >-
  cóndilos?, mesetas?, platillos?, tibia, fémur, peroné, rótula, patela, tróclea, troclear, facetas?, carillas?,
  compartim(i)?entos?, tricompartimental, f[eé]moro ?(tibial|patelar|r?rotulian)*, patelo ?femoral, rotulian[oa],
  patelar
effusion: >-
  derrames?, (lipo)?hemartros*, hidrartros*, líquido (libre )?((intra)? ?articular|sinovial), efusión,
  líquido ~ ~ (articulación|articular|supra ?(r?rotulian|patelar)*|subcuadricipital), (abundante|escaso) líquido,
  ^líquido(?=\s?:\s?\w+(\s\w+)?\W?$), ^(articulación|cavidad articular)\s?: ~ ~ líquido(?!\s(en|alrededor)\b),
  distensión líquida ~ (articular|articulación|supra ?(r?rotulian|patelar)*|subcuadricipital),
  (volumen|cantidad) de líquido(?!\s(en|alrededor|peri)), cantidad \w+ de líquido(?!\s(en|alrededor|peri))
synovitis: sinovitis, pannus, sinoviti*
baker: quistes? de baker, quistes? (sinovial )?poplíteos?, bursa (del )?gastrocnemio ~ semimembranos*
contusion: contusi(ón|ones), contusiv*, contusional*, microfracturas?( trabecular*)?, post? ?contusi*
fracture: >-
  fracturas?, fracturad*, fracturari*, (disrupción|interrupción|rotura) (de la )?cortical, avulsión ósea, segond,
  trazo fracturario, hundimiento, arrancamiento óseo, fisura ósea
arthritis: >-
  (osteo|gon)?artrosis, osteoartritis, artrósic*, hueso (subcondral )?expuesto, denudación,
  exposición (ósea|del hueso)( subcondral)?
chondropathy: condropatías?, condromalacia, osteofit*
tear: >-
  roturas?, rupturas?, rot[oa]s?, desgarr*, discontinu*, (solución|pérdida|falta) de (la )?continuidad, disrupción,
  interrup*, avulsi*, asa de (cubo|balde), desinser*, seccion*, sección, arrancamiento, desestructura*, rasgad*,
  fragmentad*
surface: >-
  (alcanz|contact|lleg|extiend|extensión|comunic|afect|comprom|abiert)* ~ ~ superficies?, trunca*, macera*, amputa*,
  fragmento desplazado, fisur*,
  (alcanz|contact|lleg|extiend|extensión|comunic|afect|comprom|abiert|abre|aflor)* ~ ~ (caras?|bordes?|márgen*|vertientes?) (articular|inferior|superior|libre|tibial|femoral)*,
  pico de loro
sprain: esguinces?, distensión, elongación
injury: lesi(ón|ones), lesionad*, daño, afectación, meniscopatía
degeneration: >-
  degenera*, mucoide, mixoide, meniscosis, hiperintens*, hiperseñal,
  (aumento|alteración|alteraciones|cambios?|incremento) (de|en) (la )?(intensidad de )?señal,
  señal (aumentada|intrasustancia|intrameniscal|heterogénea|alterada|lineal), extru*, cicatri*, mixoide*, mucoide*,
  señal (intra|lineal|globular)*, ^señal(?=\sen\b), heterogéne*, cambios? intrasustancia*
loss: >-
  pérdida, adelgaza*, defectos?, fisur*, [uú]lcera*, erosi*, desgaste, irregular*, fibrilación, reblandecimiento,
  pinzamiento, disminución, estrechamiento, cambios degenerativos, adelgazad*, reducci*, reducid*, disminuid*,
  deshilach*, abrasi*, desaparici*, deterioro, afinamiento
thickening: engrosa*, hipertrofi*, prolifera*, hiperplasi*, inflama*, realce
oedema: edemas?, edematos*
cyst: quistes?, quístic*, colecci*
abnormality: alteraci*, anomalías?, anormal*, patolog*, hallazgos, cambios, particularidades
normal: >-
  íntegr[oa]s?, intact[oa]s?, normal(es)?, normalidad, conserva*, preserva*, indemnes?, respetad*, continu[oa]s?,
  continuidad, integridad, fisiológic*, habitual(es)?, mantenid*, poplíte[oa] (está |se encuentra )?libre,
  correct[oa]s?, san[oa]s?, adecuad*, buen estado, competente, ileso*, lis[oa]s?, regular(es)?
medial: medial(es)?, intern[oa]s?, mi(?=\s?[:/]), (?<=del\s)mi
lateral: lateral(es)?, extern[oa]s?, me(?=\s?[:/]), (?<=del\s)me, (?<=/)me
patellofemoral: >-
  rótula, rotulian[oa]s?, patela, patelar(es)?, retro ?(patelar|r?rotulian)*, f[eé]moro ?(patelar|r?rotulian)*,
  patelo ?femoral*, tróclea, troclear, facetas?
both: ambos (meniscos|compartim*), bicompartimental, f[eé]moro ?tibial*
everywhere: >-
  tricompartim*, (tres|todos los) compartim*, (todas las|en todas sus) superficies, en toda la (rodilla|articulación)
trace: mínim*, trazas?, laminar, ínfim*, diminut*, lámina
mild: >-
  leves?, levemente, pequeñ*, escas*, discret*, liger*, bajo grado, incipientes?, superficial(es)?, sutil,
  inicial(es)?, (primer|segundo) grado, (menos|menor|inferior) (del?|al?|que) (la )?(mitad|50)
moderate: moderad*, median[oa]
marked: marcad*, extens[oa]s?, importantes?, significativ*, considerable, notable
severe: >-
  gran, grandes?, sever[oa]s?, graves?, abundante, masiv*, voluminos*, cuantios*, a tensión, avanzad*, alto grado,
  complet*, total(mente)?, subtotal, todo (el|su) (espesor|grosor), profund[oa]s?, tercer grado,
  (más|mayor|superior) (del?|al?|que) (la )?(mitad|50), exposición (del hueso|ósea), prominente,
  exposición del hueso subcondral, copios*, sever*, acusad*, hasta el hueso( subcondral)?, gravemente, severamente,
  intensamente
partial: parcial(es|mente)?, incomplet*, intersticial
internal: intrasustancia*, intrameniscal
old: >-
  antigu*, crónic*, consolidad*, previ[oa]s?, secuela*, secuelar*, cicatri*, residual(es)?, antecedente de,
  cicatrizad*, remot*, pasad[oa]s?, curad[oa]s?
recent: (sub)?agud[oa]s?, recientes?
degenerative: degenerativ*, reactiv*, artrósic*, sobrecarga, estrés, geodas?, quistes subcondrales, mecánic*
grade: grados?, estadio, tipo
common: >-
  el, la, los, las, un, una, de, del, en, a, al, por, para, su, sus, se, que, rodilla, derech[oa], izquierd[oa], rm,
  resonancia, articular, articulación, ligamento, fibras, cuerno, asta, cuerpo, raíz, anterior, posterior, femoral,
  tibial, señal, signos, evidencia, imagen, imágenes, ambos, resto, morfología, grosor, espesor, cantidad, cuantía,
  dolor, estudio, nivel, horizontal, trazo, línea, dos, porci(ón|ones), tercio, segmento, zona, regi(ón|ones),
  bordes?, m[aá]rgen*, superficies?, inserci(ón|ones), origen, uni(ón|ones), haz, fascículos?, pared*, tamaño, forma,
  proximal, distal, medio, superior, inferior, radial, vertical, oblicu[oa], longitudinal, complej[oa], aspecto,
  cuernos, sustancia, mismo
anterior: anterior
posterior: posterior
complaint: >-
  dolor*, gonalgia, traumatismo, caída, torsión, accidente, bloqueos?, inestabilidad, años, paciente, golpe, fútbol
fibres: fibras
advice: >-
  (se )?(recomienda|aconseja)*, se sugiere (realizar|complet|control|correl|tc|rm)*,
  ^si(?=\s(persist|exist|hay|se\s|la\s|el\s|contin)), en caso de, riesgo de, para (descartar|excluir|valorar|evaluar)
disclaimer: pueden? (pasar (desapercibid|inadvertid)*|no ser visibles?)
relative: madre, padre, herman[oa]s?, abuel[oa]s?, antecedentes familiares
history: >-
  antecedentes? de, (rotura|desgarro) ~ ~ (reparad|suturad|intervenid)*,
  (sutura|reparación|plastia) (de|por) ~ (rotura|desgarro)
former: (el|la) primer[oa](?=\s(est|es\b|pres|mues|con\b))
latter: (el|la) segund[oa](?=\s(est|es\b|pres|mues|con\b|íntegr|normal|rot)), est[ea] últim[oa]
answer: sí, no, ninguno, ninguna, negativo, positivo, ausente, presente
of: de, del, en
grammar: el, la, los, las, un, una, a, al, por, para, se, su, que
anaphor: su, sus, este, esta, es, mide
anatomy: >-
  pulm(ón|ones|onar*), pleura*, corazón, cardíac*, mediastin*, tórax, hígado, hepátic*, bazo, riñ(ón|ones), renal*,
  cerebr*, columna, vertebra*, discos?, hombro, cadera
