referral: >-
  (klinische |medische )?(gegevens|inlichtingen|informatie|vraagstelling|indicatie|vraag)( (en|/) vraagstelling)?,
  kliniek, anamnese, voorgeschiedenis, reden( van)? (aanvraag|onderzoek|verwijzing), aanvraag, techniek, protocol,
  sequenties, vergelijking
findings: bevindingen, verslag, beschrijving, resultaten
impression: conclusie, besluit, samenvatting, beoordeling, impressie
question: >-
  graag (uitsluiten|beoordel*), ter uitsluiting, uitsluiten(?= van), klinisch(e)? (verdenking|vermoeden), vraag naar
negation: geen, niet, noch, nee, negatief, afwezigheid van, evenmin, vrij van, niet gepaard (gaand )?met
without: zonder
negation_after: uitgesloten, niet aanwezig, (oedeem|vocht)vrij
unseen: >-
  afwezig, ontbreekt,
  niet (meer )?(goed |duidelijk )?(zichtbaar|aantoonbaar|aangetoond|herkenbaar|afgrensbaar|gezien|waargenomen|gevisualiseerd|te (zien|herkennen|vervolgen|volgen|identificeren)|af te grenzen),
  niet (meer )?(goed |duidelijk )?(te (onderscheiden|visualiseren|detecteren|vinden|weerhouden)|weerhouden|waarneembaar|vastgesteld|gevonden|afgebeeld|identificeerbaar)
pseudo: >-
  zonder contrast, niet alleen, niet (gedisloceerde?|verplaatste?), zo niet,
  niet (\w+ )?(verdwenen|geresorbeerd|afgenomen|genezen|geconsolideerd), geen (afname|verandering|toename) van
hedge: >-
  mogelijke?, verdenking, verdachte?, vermoeden, twijfel*, dubieu*, eventue*, suspecte?, suggestie*, zou, kan passen,
  misschien, dd, wellicht, onzeker*
hedge_after: >-
  niet (geheel |volledig |helemaal |met zekerheid |zeker ){0,3}(uit te sluiten|(worden )?uitgesloten|te beoordelen),
  is mogelijk
likely: waarschijnlijke?, vermoedelijke?
and: en, alsook, evenals, tevens, ook, alsmede, daarnaast
or: of, noch, en/of, dan wel
with: met, bij, gepaard met
but: maar, echter, wel, behalve, behoudens, terwijl, hoewel, doch, alleen, enkel, verder, overigens
beside: naast, grenzend aan, achter, nabij
link: passend(e)? bij, past bij, compatibel met, in het kader van, wijzend op, contact met, communic* met
verb: is, zijn, toont, tonen, vertoont, bestaat, aanwezig, zichtbaar, wordt, er
acl: vkb*, (voorste )?kruisband*, voorste en achterste kruisband*, kruis(?= en)
mcl: >-
  binnenband*, ((mediale?|mediaal) )?collatera(le|al) ?(band*|ligament*),
  mediale? en laterale? collatera* (band*|ligament*), collateralen, mediale (knie)?band, zijbanden,
  mediale? (zijband|ligament)*, mediale collateraal*, collateraalband*
ligaments: >-
  ligamenten, banden, bandapparaat, ligamentaire structuren, (band|ligament)(letsel|ruptuur|scheur)*, ligamentair*
meniscus: >-
  *menisc*
cartilage: >-
  *kraakbe(en|nig)*, (osteo)?chondra(al|le), gewrichtsspleet*
marrow: beenmerg*, botmerg*, merg*, subchondra*, trabecul*
bone: bot*, ossa(al|le), osseu*, benige?, skelet*
synovium: synovi(um|aal|ale|a), *slijmvlies
popliteal: knieholte, fossa poplitea, kniekuil
soft_tissue: weke ?delen*, subcuta*, spier*, vetlichaam, (pre|infra)patellair*
pcl: akb*, achterste kruisband*
lcl: buitenband*, (laterale?|lateraal) collatera(le|al) ?(band*|ligament*)
other: >-
  *pees, *pezen, retinacul*, tractus, popliteus*, *kapsel, strekapparaat, ganglion*, meniscuscyste
place: >-
  *condyl*, *plateau*, tibia, femur, fibula*, patella, knieschijf, trochle*, *facet*, *compartiment*,
  femoro ?(tibia|patella)*, patello ?femora*, retropatella*, tibio ?femora*
effusion: >-
  *effusie, *hydrops, gewrichtsvocht, (gewrichts|vocht)?uitstorting, *ha?emart(h)?ros*, intra ?articulaire? vocht*,
  vocht* ~ (*gewricht|recessus|suprapatella*|intra ?articulair),
  vocht* ~ ~ (*gewricht|recessus|suprapatella*|intra ?articulair), (gewricht|recessus) ~ ~ vocht,
  (toegenomen|overmatig|vrij) vocht, vochttoename, *hydrarthros*, ^vocht(?=\s?:\s?\w+(\s\w+)?\W?$),
  ^(knie)?gewricht(sholte)?\s?: ~ ~ vocht(?!\s(in|rond|rondom|langs)\b)
synovitis: synovi(i)?tis, pannus
baker: baker*( cyste)?, (poplitea|popliteale|knieholte|kniekuil) ?[ck]yste*, cyste van baker
contusion: >-
  *contusie*, *kneuzing*, microfractu*
fracture: >-
  *fractu(ur|ren)*, *breuk*, (corticale|cortex) ?onderbreking, (benige|ossale) avulsie, segond, gebroken,
  gefractureerd*
arthritis: >-
  art(h)?rotisch*, bot op bot, *(?<!hem)(?<!haem)(?<!hyd)art(h)?rose, *arthrosis, blootliggend* (subchondraal )?bot
chondropathy: chondropathie, chondromalacie, osteofyt*, chondromalacia
tear: >-
  *scheur*, *ruptu(ur|r)*, discontinu*, onderbr(oken|eking), continuïteits(onderbreking|verlies), avulsie,
  emmerhengsel*, afgescheurd*, doorgescheurd*, gerupture*
surface: >-
  (reik|bereik|doorlop|doorloop|contact|uitbreid|communic|tot)* ~ ~ (*oppervlak*|gewrichtsvlak*|ondervlak*),
  (*oppervlak|*oppervlakte) (be)?(reik|raak)*, gemacereerd*, afgeknot*,
  (*oppervlak|*oppervlakte) niet (be)?(reik|raak)*,
  (omgeklapt|verplaatst|gedisloceerd|geluxeerd)* (meniscus)?fragment*
sprain: >-
  *verrekking*, distorsie, verstuiking, sprain, *rekking
injury: >-
  *letsel*, *la?esie*, *schade, *beschadig*
degeneration: >-
  *degenerat*, mucoïde?, myxoïde?, signaal(verhoging|verandering|afwijking|toename|stijging)*,
  (verhoogde?|hoog|afwijkende?) (intrameniscaal )?signaal*, hyperintens*, *extru*, *litteken*,
  (lineair|intramenisca)* signaal*, ^signaal(?=\sin\b), heteroge*, inhomoge*, *degenereer*
loss: >-
  *verlies, *defect*, *verdunn*, verdund*, *versmal*, *fissu*, *ulcer*, *erosie*, *slijtage, *irregul*,
  *onregelmatig*, *afname, *verweking, degeneratieve (verandering|afwijking)*, verdwenen, afgenomen, *slijt*,
  versleten, *rafel*, *reductie, gereduceerd*, *gesleten, geërodeerd*
thickening: >-
  *verdik*, *hypertrof*, *prolifer*, *hyperplas*, ontst(oken|eking)*, aankleur*, zwelling, *prikkeling, geprikkeld*,
  gezwollen, *woekering*
oedema: >-
  *oede(em|mat)*
cyst: >-
  *cyste*, cysteu*
abnormality: afwijking*, patholog*, bijzonderhe*, verandering*
normal: >-
  intacte?, norma(al|le), ga(af|ve), behouden, bewaard*, doorlopende?(?! (tot|naar)), continue?, continuïteit,
  fysiologisch*, onopvallend*, ongestoord*, gb, glad*, regelmatig*, knieholte (is )?vrij, onbeschadigd*, in orde,
  gespaard*, ongeschonden, lopen door, loopt door(?! (tot|naar)), slanke?, rustig*, g\. ?a, g\. ?b,
  goed te (vervolgen|volgen), goed afgrensbaar
medial: media(al|le), binnen(meniscus*|ste|zijde), binnen(?=-?\s(en|of)\sbuiten)
lateral: latera(al|le), buiten(meniscus*|ste|zijde), buiten(?=-?\s(en|of)\sbinnen)
patellofemoral: patella*, retropatella*, femoro ?patella*, patello ?femora*, trochle*, knieschijf, *facet*
both: beide (menisci|compartimenten), femoro ?tibia*, tibio ?femora*
everywhere: tricompartiment*, (alle|drie) (drie )?compartimenten, overal
trace: minima(al|le), spoor*, minieme?
mild: >-
  geringe?, kleine?, lichte?, milde?, discre(et|te), weinig, laaggradig*, beginnend*, oppervlakkig*, beperkte?, enige?,
  iets, wat, subtiel*, (eerste|tweede) ?graads*, minder dan (de )?(helft|50)
moderate: matige?, middelgro*, matig*
marked: duidelijke?, uitgebreide?, aanzienlijke?, significante?, belangrijke?, uitgesproken
severe: >-
  gro(ot|te), fors*, ernstige?, veel, ruime?, massie*, volumineu*, (ver)?gevorderd*, hooggradig*, comple(et|te),
  volledige?, (sub)?tota(al|le), (volle|gehele) dikte, full thickness, diepe?, derde ?graads*,
  meer dan (de )?(helft|50), tot op het (subchondrale )?bot, bot op bot, overvloedig*, omvangrijke?, enorme?,
  blootliggend*, volledig*, sterke?
partial: parti(eel|ële), gedeeltelijke?, incomple*
internal: intramenisca*, intrasubstanti*
old: oude?, chronische?, genezen, geconsolideerd*, doorgemaakte?, *litteken*, status na, eerdere?
recent: (sub)?acu(ut|te), recente?, verse?
degenerative: degeneratie(f|ve), reactie(f|ve), art(h)?rotisch*, overbelasting*, stress*, subchondrale cyste*
grade: graad, stadium, type, graads
abbreviation: evt, re, li, bdz, dd, mn, tpv
common: >-
  de, het, een, van, in, op, aan, ter, te, voor, naar, tot, door, die, dat, knie*, rechter*, linker*, rechts, links,
  mri, gewricht*, vezels, *hoorn, signaal*, aanwijzing*, tekenen, aspect, beide, overige, hoogte, plaatse,
  hoeveelheid, vocht, pijn, beeld, onderzoek, deel, gedeelte, derde, gebied, rand, *oppervlak, aanhechting, insertie,
  origo, overgang, bundel, wand, grootte, vorm, corpus, wortel, proximale?, distale?, middelste, radiaire?,
  verticale?, horizontale?, complexe?
anterior: voorste
posterior: achterste
complaint: >-
  *pijn*, *trauma, val, gevallen, verdraai*, ongeval, *klachten, instabiliteit, *jarige, patiënt*
fibres: vezels
artefact: >-
  *artefact*
advice: >-
  advies, (adviseer|geadviseerd|aanbevolen), ^(indien|mocht|mochten), bij (aanhoudende|persisterende),
  ter uitsluiting, risico op
disclaimer: (kan|kunnen) ~ (gemist|occult)
relative: moeder, vader, broer, zus, familieanamnese
history: voorgeschiedenis van, gehechte ~ *(scheur|ruptuur)
former: eerstgenoemde
latter: laatstgenoemde
answer: ja, nee, geen, negatief, positief, aanwezig, afwezig
of: van, in
grammar: de, het, een, op, aan, ter, te, voor, naar, tot
anaphor: deze, dit
anatomy: long(en)?, pleura*, hart, mediastin*, thorax, lever, milt, nier(en)?, hersen*, wervel*, schouder, heup
