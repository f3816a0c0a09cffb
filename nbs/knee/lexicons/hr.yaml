referral: >-
  (klinički|anamnestički) podaci, (klinička|uputna|radna) (dijagnoza|dg|slika|indikacija), (kliničko )?pitanje,
  klinički upit, upit, indikacij[ae], anamneza, klinika, razlog (pretrage|upućivanja|pregleda),
  tehnika( snimanja| pregleda)?, protokol, sekvence, usporedba
findings: nalaz, opis, rezultat*
impression: zaključak, mišljenje, sažetak, dojam
question: isključiti, radi isključenja, molim*, klinička sumnja, upućen* (zbog|radi|pod)
negation: >-
  ne, nije, nisu, ni, niti, odsutnost, odsustvo, negativ*, nikakv*, nijed(an|n*), niti jedan, (nije|nisu) praćen*
without: bez
negation_after: (je|su) isključen*, nije prisut*, nisu prisut*
unseen: >-
  nema, odsut(an|na|no|ni),
  (se )?ne (se )?(vidi|vide|nalazi|nalaze|prikazuj|uočav|prati|diferencir|razabir|raspozna|detektir|vizualizir|registrir|izdvaja)*( se)?,
  (nije|nisu) (jasno )?(vidljiv|prikazan|uočen|nađen|vizualiziran|detektiran)*,
  (se )?ne (se )?(može|mogu) (se )?(pratiti|prikazati|vidjeti|diferencirati|identificirati|razlučiti),
  (se )?ne (se )?(identificir|opaža|zamjećuj|bilježi|razluč|verificir|evidentir)*( se)?
pseudo: >-
  bez kontrasta, ne samo, bez (pomaka|dislokacije), ako ne( i)?, nije (se )?(regredira|povuka|nesta|zacijeli|sras)*,
  bez (regresije|dinamike)
hedge: >-
  moguć*, sumnj*, suspekt*, susp, možda, (mogl[aoi]|mogao) bi, može odgovarati, upit(an|na|no|ne), dvojben*,
  eventualn*, nejas*, sugerira*
hedge_after: >-
  (se )?ne (može|mogu|da) (se )?(sa sigurnošću |u potpunosti |posve |sigurno |pouzdano )?isključiti,
  nije (moguće )?(sa sigurnošću )?isključ*, ne isključuje( se)?, je moguć*
likely: vjerojatn*, najvjerojatnij*, vjerovatn*
and: i, te, kao i, također
or: ili, ni, niti, i/ili
with: s, sa, uz, praćen*
but: ali, a, no, međutim, dok, osim, iako, već, nego, samo, inače
beside: pored, iza, ispred, u blizini
link: u (smislu|sklopu), u skladu sa?, odgovara*, govori u prilog, (kontakt*|komuni*) sa?
verb: je, su, vid[ei] se, se vid[ei], nalaz[ei] se, prisut*, vidljiv*, pokazuj*, postoji, uočava*, prikazuje, ima
acl: >-
  (prednj* )?(u)?križ(n|en)* (ligament|svez)*, prednj* i stražnj* (u)?križ* (ligament|svez)*,
  prednj* ukršten* ligament*, pkl, (u)?križ(n|en)*(?= i kolat)
mcl: >-
  mkl, lcm, ((medijaln|unutarnj|unutrašnj|tibijaln)* )?(kolateraln|pobočn|postraničn)*( (ligament|svez)*)?,
  (medijaln|unutarnj)* i (lateraln|vanjsk)* (kolateraln|pobočn)*( (ligament|svez)*)?
ligaments: ligamenti, sveze, ligamentarn* (aparat|struktur)*, ligamenata, ligamentarn*
meniscus: menisk*, menisc*
cartilage: hrskavi*, (osteo)?hondraln*, (osteo)?kondraln*, zglobn* (prostor|pukotin)*
marrow: (koštan* )?srž*, sub[hk]ondraln*, spongioz*, trabekul*, koštan* moždin*
bone: kost, kosti*, koštan*, skelet*, osealn*
synovium: sinovij*, zglobn* ovojnic*, sinovijaln*
popliteal: (poplitealn*|zakoljen*) (jam|regij|fos|udubin)*
soft_tissue: mek* (tkiv|čest)*, potkož*, mišić*, masn* (tkiv|jastuč)*, (pre|infra)patelarn*
pcl: stražnj* (u)?križ* (ligament|svez)*, skl
lcl: (lateraln|vanjsk|fibularn)* (kolateraln|pobočn|postraničn)*( (ligament|svez)*)?, lkl
other: >-
  (patelarn* )?tetiv*( patele)?, patelarn* (ligament|svez)*, ligament* patele, kvadriceps*, retinakul*, iliotibijaln*,
  kapsul*, čahur*, plik[ae], ganglij*, (para)?menisk* cist*
place: >-
  kondil*, plato*, tibij[aei], femur*, fibul[aei], patel[aei], iver*, trohle*, faset*, odjelj*, kompartm*,
  femoro ?(tibijaln|patelarn)*, patelo ?femoraln*, retropatelarn*, patelarn*
effusion: >-
  izljev*, izliv*, efuzij*, *hemartros*, hidrops*, (zglobn|intraartikularn|sinovijaln)* tekućin*,
  tekućin* ~ (zglob*|suprapatelarn*|intraartikularn*), (zglobu|recesusu|burzi) ~ ~ tekućin*, *hemartroz*,
  tekućin* ~ ~ (zglob*|suprapatelarn*|intraartikularn*), ^tekućina(?=\s?:\s?\w+(\s\w+)?\W?$),
  ^zglob\s?: ~ ~ tekućin[ae](?!\s(u|oko|uz)\b)
synovitis: sinovitis*, sinoviti*, panus
baker: baker*( cist*)?, poplitealn* cist*
contusion: kontuzij*, nagnječen*, natučen*, mikrofraktur*
fracture: >-
  fraktur*, prijelom*, prelom*, prekid* (kontinuiteta )?(kortikalisa|korteksa), koštan* avulzij*, segond*, infrakcij*,
  lom, loma, slomljen*, impresij*
arthritis: osteoartrit*, *artrotsk*, *artrotičn*, ogoljel*, ogoljen*, *(?<!hem)(?<!hidr)artroz*
chondropathy: >-
  [hk]ondropatij*, [hk]ondromalacij*, osteofit*
tear: >-
  ruptur*, puknu*, pukao, razdor*, rascjep*, rasjep*, pukotin*, prekid*( kontinuiteta)?, prekinut*( kontinuitet*)?,
  kontinuitet* (je )?prekinut*, diskontinu*, (gubitak|gubitkom) kontinuiteta, avulzij*, razderan*,
  drške (košare|kante|vedra), pucanj*, pukla, puknuć*, rastrgan*, pokidan*, otrgnu*, odvojen*, rascijep*, napuknu*,
  laceracij*
surface: >-
  (dopir|dosež|doseg|seže|sežu|širi|kontakt|komuni|zahva|prodor|prodir|dodir|izlaz|probij)* ~ ~ (površin|ploh)*,
  macerir*, amputir*, fisur*
sprain: istegnu*, istezanj*, distenzij*, distorzij*, uganu*, nategnu*
injury: lezij*, ozljed*, oštećen*, povred*
degeneration: >-
  degener*, mukoid*, miksoid*, (povišen|pojačan|povećan|promijenjen|izmijenjen|visok)* (intenzitet* )?signal*,
  hiperinten*, promjen* (intenziteta )?signala, meniskopatij*, ekstru*, ožilj*, (linear|intramenisk)* signal*,
  ^signal(?=\su\b), (povišen|pojačan|promijenjen)* (je|su) (intenzitet* )?signal*, heterogen*, nehomogen*
loss: >-
  gubit*, stanj(en|iv)*, istanj*, defekt*, fisur*, ulcer*, erozij*, erodir*, istrošen*, nepravil*, neravn*, sužen*,
  reduc*, redukcij*, razmekšan*, degenerativn* promjen*, nestal*, nestanak, snižen*, smanjen*, trošenj*, istrošenost*,
  fibrilacij*, ulkus*
thickening: zadeblj*, hipertrof*, prolifer*, hiperplaz*, upal*, imbibi*, bujanj*, zadebljan*, nadraž*
oedema: edem*
cyst: cist*, kolekcij*
abnormality: patolo*, osobitosti, promjen*, abnormal*, odstupanj*
normal: >-
  ured(an|n*), intakt*, normal*, očuvan*, održan*, sačuvan*, primjeren*, kontinuitet*, kontinuiran*, fiziološk*,
  cjelovit*, pravil*, b\. ?o, neoštećen*, jama (je )?slobodna, zdrav*, čitav(?! debljin), čitav[aoi](?! debljin),
  netaknut*, u granicama normale, u redu, prikladn*, homogen*, (prati|prate) se, glat(k*|ak)
medial: medijaln*, unutarnj*, unutrašnj*
lateral: lateraln*, vanjsk*
patellofemoral: patel*, iver*, retropatelarn*, femoro ?patelarn*, trohle*, faset*
both: ob(a|aju|ama) (menisk|odjelj|kompartm)*, femoro ?tibijaln*, tibio ?femoraln*
everywhere: trikompartm*, (sva|svim|tri) (tri )?(odjelj|kompartm)*, svugdje, posvuda, u cijelom zglobu
trace: minimal*, trag*, neznat*, sit(an|n*)
mild: >-
  mal(i|a|o|e|u|om|og), manj(i|a|e|u|om|eg), blag*, blaž*, diskret*, lak(i|a|o|š*), lagan*, oskud*,
  nisk* (stupnj|gradus)*, počet*, površinsk*, površn*, incipijent*, (prvog|drugog) stupnja,
  (manje od|ispod) (polovi*|pola|50)
moderate: umjeren*, srednj*(?! (trećin|dijel|dio))
marked: izražen*, izrazit*, opsež*, znat*, značaj*, već(i|a|e|u|om|eg)
severe: >-
  velik*, obil*, masiv*, tešk*, tež(i|a|e|eg), jak*, voluminoz*, uznapredoval*, visok* (stupnj|gradus)*, potpun*,
  u (cijelosti|potpunosti), komplet*, (sub)?total*, (pun|cijel|čitav)* debljin*, dubok*, (trećeg|četvrtog) stupnja,
  (više od|preko|iznad) (polovi*|pola|50), do (subhondralne )?kosti, ogromn*, golem*, uznapredova*
partial: parcijal*, djelomič*, nepotpun*, inkomplet*
internal: intramenisk*, intrasupstan*
old: star(i|a|o|e|og|ij*), kroničn*, zacijel*, sanira*, sras*, zaras*, ožilj*, ranij*, stanje (nakon|po), preboljel*
recent: (sub)?akut*, svjež*, nedavn*
degenerative: degenerativ*, reaktiv*, artrotsk*, stres*, preopterećen*, subhondraln* cist*
grade: stup(anj|nja|nju), gradus*, stadij*, tip*, st
abbreviation: susp, tj, npr, odn
common: >-
  u, na, od, do, za, po, iz, se, koji, koja, što, koljen*, desn*, lijev*, mr, zglob*, ligament*, vlak*, niti, rog*,
  prednj*, stražnj*, tijel*, signal*, znakov*, oba, ostal*, prikaz*, količin*, tekućin*, debljin*, morfologij*,
  područj*, bol*, femoraln*, tibijaln*, struktur*, tijek*
anterior: prednj[ia]
posterior: stražnj[ia]
complaint: >-
  bol(ovi|ova|nost)?, traum[ae], pad*, udar(ac|ca), nezgod*, nesreć*, blokad*, nestabilnost*, pacijent*, bolesni*,
  oticanje
fibres: vlak*
advice: preporuč*, savjetuj*, ^(ako(?!\sne)|ukoliko), u slučaju, radi isključenja, rizik (od|za)
relative: majka, otac, brat, sestra, obiteljsk* anamnez*
answer: da, ne, nema, negativno, pozitivno
latter: potonj*
grammar: u, na, od, do, za, po, iz
anatomy: pluć*, pleur*, src[ea], medijastin*, jetr*, slezen*, bubre*, moz(ak|ga), kralje*, disk*, rame*, kuk*
