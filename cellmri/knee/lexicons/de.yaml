referral: >-
  (klinische |rechtfertigende )?(angaben?|fragestellung|indikation|informationen|anamnese)( (und|/) fragestellung)?,
  klinik( (und|/) fragestellung)?, frage, zuweisung*, überweisung*, (untersuchungs)?technik, methodik, methode,
  sequenzen, protokoll, voruntersuchung*, vergleich, verdachtsdiagnose
findings: befunde?, befund und beurteilung
impression: beurteilung, zusammenfassung, ergebnis, fazit, diagnosen?, schlussfolgerung
question: >-
  frage nach, (zum|mit der bitte um) ausschluss, zur abklärung, klinisch(er)? (verdacht|v\.? ?a),
  (zum|zur) *(ausschluss|abklärung), bitte um
negation: >-
  kein*, nicht, weder, nein, ausschluss, negativ, fehlen(de|der|des)?, frei von,
  nicht (verbunden|einhergehend|assoziiert) mit
without: ohne
negation_after: >-
  ausgeschlossen, nicht vor(handen)?, (besteht|bestehen|findet sich|zeigt sich) nicht, rückgebildet,
  (liegt|liegen|sieht man|finden sich|zeigen sich|ergibt sich) nicht, (ödem|erguss|riss|fraktur|defekt|läsions)frei*
unseen: >-
  fehlt,
  nicht (mehr )?(sicher |eindeutig |durchgängig )?(nachweisbar|abgrenzbar|erkennbar|sichtbar|darstellbar|dargestellt|nachzuweisen|abzugrenzen|zu (erkennen|sehen)|ersichtlich|identifizierbar|fassbar),
  fehlende (darstellung|abgrenzbarkeit),
  nicht (mehr )?(sicher |eindeutig |durchgängig )?(zu )?(abgrenzen|nachweisen|erkennen|darstellen|verfolgen|verfolgbar|feststellen|feststellbar|festzustellen|darzustellen|belegen|auszumachen|detektierbar|evident|vorliegend|gesehen|erfassbar|objektivierbar)
pseudo: >-
  ohne (kontrastmittel|km), nicht nur, nicht (wesentlich )?(dislozierte?[rsnm]?|verschobene?[rsnm]?),
  wenn nicht( gar| sogar)?,
  (noch )?nicht (\w+ )?(rückgebildet|zurückgebildet|abgeheilt|verheilt|konsolidiert|rückläufig),
  kein(e|en)? (rückbildung|rückgang|änderung|befundänderung|besserung|zunahme|abnahme) de[rs]
hedge: >-
  verdacht, v\. ?a, verdächtig*, fraglich*, möglich*, eventuell*, evtl, suspekt*, vermutlich, könnte, dd,
  differen[tz]ialdiagnost*, unklar*, nicht (sicher )?auszuschließende*, zweifelhaft*
hedge_after: >-
  nicht (ganz |sicher |völlig |gänzlich |vollständig |mit sicherheit |eindeutig ){0,3}(auszuschließen|ausgeschlossen|ausschließbar|ausschließen|beurteilbar),
  möglich, denkbar, *verdächtig, *suspekt, (riss|ruptur|fraktur|läsions)verdacht
likely: wahrscheinlich*, am ehesten, a\. ?e
and: und, sowie, ebenso( wie)?, auch, außerdem, zudem, zusätzlich
or: oder, noch(?! (intakt|erhalten|normal|regel)), bzw, und/oder
with: mit, bei, samt, nebst
but: >-
  aber, jedoch, allerdings, während, außer, bis auf, abgesehen von, ansonsten, sonst, lediglich, nur, hingegen,
  sondern, dagegen
beside: angrenzend an, neben, hinter, in nachbarschaft
link: vereinbar mit, im sinne, passend zu*, wie bei, entsprechend, mit (dem )?(kontakt|verbindung|anschluss)
verb: >-
  ist, sind, zeig(t|en), besteh(t|en), finde[nt], liegt, nachweis(?= (eine|von)), weist, stell(t|en), vorhanden, kommt
acl: vkb*, (vorder* )?kreuzb(and|änder)*, vorder* und hinter* kreuzb*, kreuz(?= und)
mcl: >-
  innenband*, ((medial|tibial|inner)* )?(kollateral|seiten)b(and|änder)*,
  (medial|tibial|inner)* und (lateral|fibular|äußer)* (kollateral|seiten)b*, innen und außenb*
ligaments: bänder, bandapparat*, bandstrukturen, kapselbandapparat*, band(verletzung|läsion|ruptur|riss)*
meniscus: >-
  *menisk*, *menisc*, im(?=[-:/]|\s((und|intakt|unauffällig|regelrecht|ohne|mit)\b|o\.)),
  am(?=[-:/]|\s((und|intakt|unauffällig|regelrecht|ohne|mit)\b|o\.)), (?<=/)am
cartilage: >-
  *knorpel*, (osteo)?chondral*, gelenkspalt*
marrow: knochenmark*, *marködem*, markraum*, subchondral*, spongios*, trabekul*
bone: knochen*, ossär*, knöchern*, skelett*
synovium: synovia*, *schleimhaut*, gelenkinnenhaut
popliteal: kniekehle, fossa poplitea, popliteal(region)?
soft_tissue: >-
  *weichteil*, subkutan*, musk(el|ul)*, *fettkörper*, (prä|infra)patellar*
pcl: hkb*, hinter* kreuzband*
lcl: außenband*, (lateral|fibular|äußer)* (kollateral|seiten)band*
other: >-
  *sehnen?, *sehnen*, retina[ck]ul*, tractus, popliteus*, *kapsel, streckapparat*, *ganglion, meniskuszyste
place: >-
  *[kc]ondyl*, *plateau*, tibia, tibiakopf*, femur, fibula*, patella, kniescheibe*, trochle*, *facette*,
  *kompartiment*, *gleitlager*, femoro ?(tibial|patellar)*, patello ?femoral*, retropatellar*, patellarückfläche,
  femurrolle*, *oberschenkelrolle*, schienbeinkopf*, *gelenkabschnitt*, *gelenkanteil*, femoropatellargelenk*,
  patellofemoralgelenk*, eminentia, *köpfchen*
effusion: >-
  *erguss*, *ergüsse, *hämarthros*, gelenkflüssigkeit, intraartikulär* flüssigkeit*,
  flüssigkeit* ~ ~ (gelenk|kniegelenk|gelenkraum|gelenkbinnenraum|recessus|rezessus|bursa suprapatellaris),
  (gelenk|recessus) ~ ~ flüssigkeit*, flüssigkeitsvermehrung, ^flüssigkeit(?=\s?:\s?\w+(\s\w+)?\W?$),
  ^(knie)?gelenk(raum|binnenraum)?\s?: ~ ~ flüssigkeit(?!\s(in|im|um|entlang)\b)
synovitis: >-
  *synovi(al)?itis, *synovitis, synoviti*, pannus
baker: baker*( zyste)?, popliteal(e|en)? ?zyste*, kniekehlenzyste*
contusion: >-
  *kontusion*, *prellung*, mikrofraktur*, bone ?bruise*
fracture: >-
  *fraktur*, *bruch, bruchlinie, bruchspalt, kortikalis(unterbrechung|stufe), knöchern* (*ausriss|abriss), segond,
  infraktion, *impression, *brüche, gebrochen
arthritis: >-
  *arthrose*, arthrotisch*, knorpelglatze*, knochenglatze*, freiliegend* (subchondral* )?knochen
chondropathy: chondropath*, chondromala[zc]*, osteophyt*
tear: >-
  *riss, *risse[sn]?, *rissbildung*, *rissen*, *ruptur*, kontinuitäts(unterbrechung|verlust|trennung)*, diskontinu*,
  unterbr(ochen|echung)*, durchtrenn*, korbhenkel*, aufgehobene kontinuität,
  *riss(nachweis|zeichen|linie|form|spalt)*, *zerreißung*, *abriss*, *ausriss*, aufgefasert*,
  kontinuität ~ aufgehoben, *lappenriss*, *riss(verdacht|verdächtig*|frei)
surface: >-
  (kontakt|anschluss|verbindung|bis) ~ (*oberfläche|unterfläche|gelenkfläche),
  (*oberfläche|unterfläche|gelenkfläche) (erreich|reich|durchbrech)*,
  erreicht ~ (*oberfläche|unterfläche|gelenkfläche), oberflächen(kontakt|bezug|beteiligung|anschluss), mazer*,
  amputiert
sprain: >-
  *zerrung*, *distorsion*, *dehnung*, gezerrt
injury: >-
  *läsion*, *verletzung*, *schaden*, *schäden, *schädigung*
degeneration: >-
  *degenerat*, mu[kc]oid*, myxoid*,
  signal(anhebung|alteration|steigerung|erhöhung|veränderung|störung|angehoben|alteriert)*, hyperintens*,
  erhöht* signal*, meniskopathie, *extru*, *narb*, (linear|intramenisk)* signal*, binnensignal*,
  ^signal(?=\s(im|in)\b), inhomogen*, *degeneriert*
loss: >-
  *verlust*, *defekt*, *verschmäler*, *ausdünn*, ausgedünnt*, *verdünn*, *fissur*, *ulzer*, *ulkus, *erosion*, *abbau,
  *abrieb, *aufbrauch, aufgebraucht*, *minderung, *gemindert*, *reduktion, reduziert*, *irregul*, *unregelmäßig*,
  *aufrau*, aufgeraut*, *erweichung, degenerative* veränderung*, *arrosion*, *usur*, *auffaser*, *abnutzung*,
  *verschleiß*, *schwund, erniedrigt*, verschmächtig*, *delamin*, *ulcus, erodiert*, abgerieben*, abgenutzt*
thickening: >-
  *verdick*, *hypertroph*, *prolifer*, *hyperplas*, entzünd*, *schwellung, enhancement, verbreiter*, *zotte*, zottig*,
  *wucherung*, aufgetrieben*, *auftreibung*, *reizung*, reizzustand, gereizt*
oedema: >-
  *ödem*
cyst: >-
  *zyste*, zystisch*
abnormality: auffälligkeit*, patholog*, veränderung*, befund, besonderheit*
normal: >-
  intakt*, unauffällig*, regelrecht*, normal*, erhalten*, durchgängig*, durchgehend*, kontinuität, o\. ?b,
  physiologisch*, altersentsprechend*, glatt*, unversehrt*, reizlos*, regulär*, straff*, norm, zart*,
  kniekehle (ist )?frei, unverletzt*, ordnungsgemäß*, gut (erhalten|abgrenzbar), normwertig*, normgerecht*, gesund*,
  stabil*, einwandfrei*, gut (zu )?(verfolgbar|verfolgen|dargestellt), o\. ?p\. ?b
medial: medial*, innen*, inner(e|en|er|es), varusgonarthrose, im(?=[-:/]|\s((und|intakt|unauffällig|regelrecht|ohne|mit)\b|o\.))
lateral: >-
  lateral*, außen*, äußer(e|en|er|es), valgusgonarthrose, am(?=[-:/]|\s((und|intakt|unauffällig|regelrecht|ohne|mit)\b|o\.)),
  (?<=/)am
patellofemoral: >-
  patella*, retropatellar*, femoro ?patellar*, patello ?femoral*, trochle*, kniescheibe*, *gleitlager*, *facette*
both: beide[rn]? (menisk*|kompartiment*), femoro ?tibial*, ft gelenk*
everywhere: >-
  pangonarthrose, trikompartiment*, (alle[nr]?|drei|sämtliche[nr]?) (drei )?*kompartiment*, allseits, überall,
  allen (gelenk)?abschnitten
trace: minimal*, spur*, winzig*, angedeutet*
mild: >-
  gering*, klein*, leicht*, diskret*, mild*, wenig, niedriggradig*, beginnend*, initial*, oberflächlich*,
  (erst|zweit)gradig*, schmal*, dezent*, etwas, (weniger als|unter) (der |die )?(hälfte|50), geringfügig*
moderate: mäßig*, mittelgradig*, mittelgroß*, moderat*, mittler(e|er|en)(?! drittel)
marked: deutlich*, ausgedehnt*, erheblich*, kräftig*, signifikant*, wesentlich*, höhergradig*
severe: >-
  großvolumig*, ausgeprägt*, massiv*, schwer*, stark*, reichlich*, voluminös*, fortgeschritten*, hochgradig*,
  komplett*, vollständig*, total*, subtotal*, vollschichtig*, tief(e|er|es|en|reichend*|greifend*),
  (dritt|viert)gradig*, (mehr als|über) (der |die )?(hälfte|50), *glatze*, bis (auf den|zum) (subchondralen )?knochen,
  riesig*, prall*, freiliegend*, ganzschichtig*, transmural*, groß(er|es|en|em)?,
  große(?=\s(?!von|bis|und|ca|betr|etwa|\d)), aufgebraucht*
partial: partial*, partiell*, teil(ruptur|riss|einriss|weise)*, inkomplett*, anriss
internal: intramenisk*, intrasubstan*
old: alt(e|er|es|en)?, älter*, chronisch*, *heilt*, konsolidiert*, *narb*, stattgehabt*, z\. ?n, zustand nach, residu*
recent: (sub)?akut*, frisch*
degenerative: degenerativ*, reaktiv*, arthrotisch*, aktiviert*, überlastung*, stress*, geröllzyste*
grade: grad(es)?, stadium, typ, gradig*
abbreviation: bzw, evtl, ggf, li, re, bds, insb, einschl, sog, dd
common: >-
  der, die, das, des, dem, den, ein, eine[smnr]?, im, in, am, an, zu[mr]?, von, vom, auf, für, nach, sich, es, als,
  knie*, rechte?[sn]?, linke?[sn]?, links, mrt, gelenk*, fasern, *horn*, signal*, nachweis, hinweise?, anhalt,
  zeichen, darstellung, beide, verlauf, übrige*, femoral*, tibial*, schmerz*, intraartikulär*, anteil*, drittel*,
  abschnitt*, bereich*, rand*, *fläche*, ansatz*, ursprung*, übergang*, *bündel*, wand, größe, form, korpus, corpus,
  pars, intermedia, wurzel*, proximal*, distal*, mittler*, ober(e|en), unter(e|en), radiär*, vertikal*, horizontal*,
  komplex*, substanz
anterior: vordere[sn]?
posterior: hintere[sn]?
complaint: >-
  *schmerz*, *trauma, sturz, *unfall, verdreh*, blockade*, instabilität*, *jährig*, patient*, beschwerden, anprall*
fibres: >-
  *fasern
artefact: >-
  *artefakt*
advice: >-
  empfehl*, ^(falls|sollte|sollten|wenn(?!\snicht)),
  bei (\w+ )?(persistierend|anhaltend|fortbestehend|weiterbestehend)*, zum ausschluss, risiko (für|eine[rs])
disclaimer: (kann|können) ~ (übersehen werden|entgehen|okkult)
relative: mutter, vater, bruder, schwester, familienanamnese*
history: (genähte|refixierte|versorgte)* ~ *(riss|ruptur)*, anamnestisch
former: erstere[srn]?
latter: letztere[srn]?
answer: ja, nein, kein(e|er|s)?, negativ, positiv, vorhanden
of: des, der, von, vom, im, am
grammar: die, das, dem, den, ein, eine[smnr]?, in, an, zu[mr]?, auf, für
anaphor: diese[rs]?, er, sie, seine[rs]?, ihre[rs]?
anatomy: >-
  lunge*, pleura*, herz*, mediastin*, thorax, leber, milz, nieren?, gehirn, wirbel*, bandscheibe*, schulter*, hüft*
