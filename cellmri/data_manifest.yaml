# Public data sets. `cellmri data list` verifies them, and `cellmri data fetch NAME` downloads what has a url.
# An entry under `files` is a file, or a folder hashed as a whole (cellmri.base.files.sha256).
version: 1
sets:
  drosophila:
    about: A real light-sheet movie of 31 frames, with TGMM's automatic lineage
    credit: Amat et al. 2014, Keller lab, HHMI Janelia
    licence: BSD-style
    origin: Unchanged files of Xqua/TGMM_docker and mastodon-sc/mastodon-example-data.
    base_url: https://raw.githubusercontent.com/
    files:
      frames/t000.tif: {sha256: 6826d2961004be15996143efa2c7ee2db076219d5e84effcaddd09daf47c5603, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00000_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00000.tif}
      frames/t001.tif: {sha256: e2cd7e11cfe4ebac2b02167c9913b547f251b39c46bd0ac0e33e162c254ab4ea, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00001_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00001.tif}
      frames/t002.tif: {sha256: c25fa63f6d5cdf4a975f1ba92a6caf3028135e147aaf31b20fcf586fc43684a3, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00002_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00002.tif}
      frames/t003.tif: {sha256: 3ac4398ffba3b21b1712c8ae9c8c3694a393c51e3b8ebaa6fe49e3e5f312208e, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00003_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00003.tif}
      frames/t004.tif: {sha256: 595f37a6c60b5ec197368ae52ec1253218905c1022bd0a4131c33ddadd1e4add, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00004_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00004.tif}
      frames/t005.tif: {sha256: 91e873a8c728587bcb09bb9c687477dd7d18af17e106c94ebd08828ee8470f76, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00005_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00005.tif}
      frames/t006.tif: {sha256: 48044a3bc6109c926170469bdcb22be5f29b78ce8a549ddf4079b445b72842f7, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00006_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00006.tif}
      frames/t007.tif: {sha256: f3560cf46e095a6cee0dc4a05fa7f55c069214fa8b59b56535e64fc28acafec0, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00007_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00007.tif}
      frames/t008.tif: {sha256: 6397c83fa4addcbabf1a2e77844ca35e670a440673c2769be87eb4229116695e, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00008_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00008.tif}
      frames/t009.tif: {sha256: e9950edcddf6971cc0a5fc840b73b2ca9f72d59e795b8d27434f069f6f3dfb7f, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00009_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00009.tif}
      frames/t010.tif: {sha256: 3dfbc2bd3a89e8b5814be69eb4b32bef2be6c92fe424bd978f3dbb1027b9df92, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00010_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00010.tif}
      frames/t011.tif: {sha256: dad301bddb6ce05ddd10ef82f0e478102f46920dea0239619429d2d021528492, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00011_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00011.tif}
      frames/t012.tif: {sha256: 7e2a74035f22aacb2ebfc1c4068accc59d258afa7935722d04da211e6c5a4461, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00012_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00012.tif}
      frames/t013.tif: {sha256: a3f53836134e124c7e68f23627fc07522aa39c351fb9f1479edc68a2fc53f108, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00013_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00013.tif}
      frames/t014.tif: {sha256: c781e6c1e99f8c6938e142e7a329a51250e723cc3159563cf1793b1d0c8aeb72, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00014_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00014.tif}
      frames/t015.tif: {sha256: 876fbb1a5f04c491def13f658b9927283e8e26c7aa008c3b5aeb70a0acae19ef, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00015_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00015.tif}
      frames/t016.tif: {sha256: 40d9893c910d1e24d59d4a58299391bb8e9eaee3b334bd449da4627a045d5c17, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00016_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00016.tif}
      frames/t017.tif: {sha256: 9578722730c3b167dcfc6a342843e1c63f53ba8f3a103eab9e2b0b3b239f9321, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00017_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00017.tif}
      frames/t018.tif: {sha256: 3ae105e29a1b4ae8945f29a21d44460ea57faa9ac43679dc2a148aa882fc7e29, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00018_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00018.tif}
      frames/t019.tif: {sha256: aa59656fc839e55ace6269b7c0b92c58b3d4eec34166f290f2d3978b1ee52750, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00019_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00019.tif}
      frames/t020.tif: {sha256: 788f1d145072b68db3e12c619d6cfe626d2c7bd197a522ff063aa3a9d4d9eca1, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00020_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00020.tif}
      frames/t021.tif: {sha256: 3b8f8915f4ef18fd118e1698ba284af156cbbe72a950f08f4e17161f75d6efce, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00021_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00021.tif}
      frames/t022.tif: {sha256: 31ccdb232e06cfb68a1835f3efe4355a234f3ca690d838013139391015ea97cb, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00022_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00022.tif}
      frames/t023.tif: {sha256: 733d72de1698ae73b241b60be4f3017e32c7c88c0a32a9ebcb375fd4956b6e23, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00023_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00023.tif}
      frames/t024.tif: {sha256: 9fe1fc7787bdc2385e11dc67a91b7c91a7ee583f449bcf6f3caae036f8287707, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00024_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00024.tif}
      frames/t025.tif: {sha256: 488c3f879299243b4ea0460259e7eb39e9e47e0e0f2d1815861034c199361e08, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00025_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00025.tif}
      frames/t026.tif: {sha256: 981dd3d1a5ed475f2987f29750093cc69719be349b5c33b0efef1bd6c9ca1d93, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00026_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00026.tif}
      frames/t027.tif: {sha256: b330aa607b3bd312bb8ef242183362bc43457867c680cd8c1434feb12efdaa50, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00027_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00027.tif}
      frames/t028.tif: {sha256: 0a98f45cb70c89dda8a237bbd4239a5eb911b1f430a87c4f87b88e0a7ea2d7ce, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00028_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00028.tif}
      frames/t029.tif: {sha256: 1458a7a8104a9600f5ef75eb3701d1f4a06268e2a172bf15e296d141fba4ed0c, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00029_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00029.tif}
      frames/t030.tif: {sha256: c729d0ac85d29ccc34814e70939176df6ee5842d8b67360f64d8128faa90ddd6, url: Xqua/TGMM_docker/45cec49b74f425afdd5931450fc389f5194a20f9/data/data/TM00030_timeFused_blending/SPC0_CM0_CM1_CHN00_CHN01.fusedStack_00030.tif}
      tgmm-mini.mastodon: {sha256: bac8ebbed5ea14f88cb63a8bd10667a84b19f0b6c1e201ac05d9a8e46a5fa40c, url: mastodon-sc/mastodon-example-data/b6ea3af527fe8131e2f9d001774c4e42e7cff2f1/tgmm-mini/tgmm-mini.mastodon}
  ascidian:
    about: Six real Phallusia lineages, with simulated stage jumps and detector errors; no images
    credit: Guignard et al. 2020
    licence: CC BY 4.0
    origin: Derived from astec/Pm0N.mastodon in mastodon-sc/mastodon-example-data.
    files:
      Pm02.detections.csv: {sha256: f5a1e91883390ca4a59372268a77c735c76adc946ac113d4d0b987bc166b60e4}
      Pm02.truth.csv: {sha256: 21292846cb86ff6b1baa6e9fafb504ddbabde81668235c4c176a2ba42bbd5e78}
      Pm03.detections.csv: {sha256: 349b50707e8931c411d31451d120959d833a672512aaa52681ec1994b7641f6b}
      Pm03.truth.csv: {sha256: 227127bf2a7b223f410039ed2222ee9129cb241d9a15c1ccb0215e18e3365519}
      Pm04.detections.csv: {sha256: 6965e7997d7497d84a59dac2290134678102a26569f23d0c5d9d23242ddb399b}
      Pm04.truth.csv: {sha256: 44f3568a2a1b373e6155188f523a0156ec9940f8ea269d2b08ea9bf276a98b40}
      Pm05.detections.csv: {sha256: b8ec1ea383867a717aca62039daac63dc782459ea7492ed72c148f89d01fc565}
      Pm05.truth.csv: {sha256: 35d86585a733e4fc8db2889293e32532f2e7fdafe62155516ca621efd9851eb9}
      Pm06.detections.csv: {sha256: 172f5ecd65f59ba8bcbc94cb7da4f1add7c582c6d2c2572649e7bb3354ff68cc}
      Pm06.truth.csv: {sha256: 8e1ce393f4c3e97ad92edf4f0cf2a44f3c776dd6a99068560916ce7e974b5744}
      Pm07.detections.csv: {sha256: b3da33bde27f43f4b96d994982c23fb398b6023f4c396afa15d16df644888b71}
      Pm07.truth.csv: {sha256: 19751a9650093931da1cd62d4a079652a29f49b358551721cb6e19cfcc317e6e}
  biohub:
    about: Three sparse truth graphs of the Biohub cell-tracking competition, and two real submissions; no images
    credit: Biohub (truth); SongBird07 (submissions)
    licence: CC0 by Kaggle's record (truth); MIT (submissions)
    origin: Unchanged files of data/train/train/ in PRABHU-OFFICIAL-II/cell-tracking-biohub at a372338fd75eb4696ba8a93250ba7f276b8c5931, and of data/ in SongBird07/cell-tracking-competition at 015d88338c1840f60ad7c4e434da5f97064a5090.
    files:
      classic-submission.csv: {sha256: a0d97e1850d0dac08f59870b45c82a50984430def5fea0197a23c64b0fea4d40}
      learned-submission.csv: {sha256: 74e475f55945082f2f3c788b5a8c5bd3d8554d51e95ff49a08f77f5523ea0514}
      truth: {sha256: d79b0f2a1309d2c488aa6b2d9672a83f675466f68cb16a1d7d59d4209315a34a}
  dicom/knee-enhanced:
    about: A real knee as enhanced multi-frame DICOM, 19 time points at one position, in three encodings
    credit: NEMA demonstration set, re-encoded by Weasis
    licence: CC BY 4.0 (the repository's)
    origin: From demo/ in nroduit/demo-archive at 9b597d7d73bcc5c505a39687a8881a0c45fdad33.
    files:
      jpeg-lossless: {sha256: bb46a6f88d1b9411949c0565d4dfd8b1d5e3d1b924f318bf1d7122c052ca52e1}
      jpeg-ls-fragmented: {sha256: 4be3d357bc87ceb8d9f7518d093b5e2436064462fc09b1bfb85f8980be0571b7}
      raw: {sha256: 5d81b64165cf9c8989b8ae1f98e6a8d64ed74ec0c1d28d705a4df87a1ffe2282}
  dicom/vendors:
    about: Eleven small series with real vendor headers; the pixels are mostly noise
    credit: icometrix
    licence: MIT
    origin: From tests/data/ in icometrix/dicom2nifti at d68253ef3b173f43067b6f9db83788bc25cf50cd.
    files:
      LICENSE: {sha256: 7f7de60881adc07c39a64ceac0b0abf7c1a48ebb53dceaaf7045fb8130e3d531}
      ge: {sha256: 4a9c0ba6a5cd2b192105ef1d67109b085deff0f23f8fca0720a5db5f0b51ca43}
      hitachi-oblique: {sha256: b24019e9e476e68b54299d78e80fb58f6ed8751e1e57342a0bf588567cb42b88}
      jpeg-lossless: {sha256: 0d88bd0d5079f89e5e999981a9e4fcf4f3631f44bf33efd76a59454afab8b4cc}
      jpeg2000: {sha256: 55452679adc32e28a1b80cb9a3446e352f0ebd4704c4270bbe4f2a48ee1d6530}
      mixed-orientation: {sha256: f3cebed7edc328a14d37e60c736f0cd96c1f13dfdd1ab639d19ee90388aefc63}
      non-square-pixels: {sha256: 54f8bc355ee611b43803162b492fef43e9d81ba306314392261e9b8769a5cfc4}
      philips-coronal: {sha256: 3f8d09a2f6377e65fbbe476aa02bca8850fc2cef6b7b6bee31d6543c5eb56282}
      philips-enhanced: {sha256: 82c31771971d14bbea3ce7d9d0128350b901b286eed343fc2dc22f8ec91593dc}
      rle: {sha256: 5d590a695b50faecfc095f702600ea29c41fc57be009ed7b1c47b3a95386c068}
      siemens-implicit: {sha256: 2011d2672b3d886c2c85f7d667e8df97409971c71b873a53ee6bf4a6e848ddb9}
      uneven-steps: {sha256: b36c67ab0631fa02187890d1b8cde6add330d36cdda3b8f18ae7f0b4bda93c88}
  knee-xray:
    about: 1,000 real knee radiographs of 500 patients, with side and Kellgren-Lawrence grade, at 160 pixels
    credit: Chen 2018 (doi:10.17632/56rmx5bjcr.1), from the Osteoarthritis Initiative, graded by its readers
    licence: reported as CC BY 4.0
    origin: A resized subset of a third party's contrast-equalised copy.
    files:
      images: {sha256: 583eae0511fd3a900b3c2b72dc4d2198010b93f8163fea0796eea7f0de69153c}
      labels.csv: {sha256: dcf9b3ab4abb0400abb149b27e476672c346e8bfdf7311e3e8f690a8901c607f}
  dicom/knee-multi-echo:
    about: A real right knee, sagittal, 24 slices by 8 interleaved echoes
    credit: Anthony Gatti
    licence: MIT (by the package's metadata)
    origin: Unchanged files of gattia/pymskt.
    base_url: https://raw.githubusercontent.com/gattia/pymskt/0f56f055fd154befe1e67ce82b2fa2de22dfdff5/data/MESE_T2_dicom_data_anon/
    files:
      E3655S8I001.MR.dcm: {sha256: 5ddbcf7129e15790245242a6c940a96dab52e994c2e120c2bfdc6c3212da7eac, url: E3655S8I001.MR.dcm}
      E3655S8I002.MR.dcm: {sha256: f63d46bb79f8bd45c78768983f67225e84d7d5d2583ed2ba09031f5590fe84b8, url: E3655S8I002.MR.dcm}
      E3655S8I003.MR.dcm: {sha256: cd94891aefe7a04cd78cb929a9d3f36b3a45362fcabbaf27b767ef9ab365a2a1, url: E3655S8I003.MR.dcm}
      E3655S8I004.MR.dcm: {sha256: 81533ec1ecc6d005855dd70aaa29a6d5809a09292da05016d327a8e114c70546, url: E3655S8I004.MR.dcm}
      E3655S8I005.MR.dcm: {sha256: 085d3df0c36aec845823662c53eb6ad17ba53d640bba63caf3af070e82f4a70a, url: E3655S8I005.MR.dcm}
      E3655S8I006.MR.dcm: {sha256: 3045f5ce50e6aaccaf2b668d695ab01b63c4b98cbc334260ed25db12b7ff6049, url: E3655S8I006.MR.dcm}
      E3655S8I007.MR.dcm: {sha256: 63919c34f85eaa99adf2871cf15fe0b31164ee84aa18dab6f1841b2ab7a6c91e, url: E3655S8I007.MR.dcm}
      E3655S8I008.MR.dcm: {sha256: 7c3432a47908de9288458e82b44c5948ea08352f2c96bf0abaff8824aa2b2e23, url: E3655S8I008.MR.dcm}
      E3655S8I009.MR.dcm: {sha256: 9e847dd2c70c0194cd7861f0c78d9a79c73ad14fa943501d77f2e6f869bb6a16, url: E3655S8I009.MR.dcm}
      E3655S8I010.MR.dcm: {sha256: 5dd8d7c30ae6645e95e121bbfce9ba7c9e87dc22d0c169cc42f05656fcb41687, url: E3655S8I010.MR.dcm}
      E3655S8I011.MR.dcm: {sha256: c36f11f7b03444fe3e1604c625079d88c6d9db959b8dbeed2fada3e2effd32e9, url: E3655S8I011.MR.dcm}
      E3655S8I012.MR.dcm: {sha256: ccb4d0c07d8b7970196b8a4f6aa0ecc7e1cc3013b9422e3427d981dd23d4a41a, url: E3655S8I012.MR.dcm}
      E3655S8I013.MR.dcm: {sha256: 0fc2b59bb17c575c246bcd5715aea657a2022b0e6b8bd617ec6a074454d977cd, url: E3655S8I013.MR.dcm}
      E3655S8I014.MR.dcm: {sha256: 4e9e8a8714c8011bdfcba9b8ce9f782a5233c649a6fbab2172f8d0a8ed23e8f0, url: E3655S8I014.MR.dcm}
      E3655S8I015.MR.dcm: {sha256: 9c8d89ed154afda6a3476726120e2c8593dfba41ba72c4d6aaa3cabbd5b9f030, url: E3655S8I015.MR.dcm}
      E3655S8I016.MR.dcm: {sha256: 09908e63d4d6aea004cd787f0b28a620e4986608a356a61d9a5f7b8d7e831587, url: E3655S8I016.MR.dcm}
      E3655S8I017.MR.dcm: {sha256: 5b40ff683eb03344e0936acd6794b95dbf88aa5d10e5ffe2c339ebcc0ff3d83f, url: E3655S8I017.MR.dcm}
      E3655S8I018.MR.dcm: {sha256: e4c9eac96df13ef85f3177b7ed6c56e88f94cf3a636f4f90b2411442b423d286, url: E3655S8I018.MR.dcm}
      E3655S8I019.MR.dcm: {sha256: fbc6899afe076369459848b59e94034b5a2dbbd9bc118662a1d0dfd973e1bae9, url: E3655S8I019.MR.dcm}
      E3655S8I020.MR.dcm: {sha256: c94fdc7d85b05556788669459ba1901079052744790ff440805694f60ace59b4, url: E3655S8I020.MR.dcm}
      E3655S8I021.MR.dcm: {sha256: db2fefa76cae874bfeaec1f345fcdde84d25180787d878fd94c6600f5e8772b0, url: E3655S8I021.MR.dcm}
      E3655S8I022.MR.dcm: {sha256: 0b93ba21fdbf0b35dfcf7d22bf0c3d5837356eb01c70661a7ad721f148e79ed4, url: E3655S8I022.MR.dcm}
      E3655S8I023.MR.dcm: {sha256: 7a300c2896c6486858c14dd599563dcee6dc4c81bf926750c35b807db7a2c36d, url: E3655S8I023.MR.dcm}
      E3655S8I024.MR.dcm: {sha256: 10065e8eb09c43e957b10c6d324b834b16ef78025d1afe04ec3defaa7499c37a, url: E3655S8I024.MR.dcm}
      E3655S8I025.MR.dcm: {sha256: bd23c7ff2d89e3acde17ccb113e7370735ec5098ce11d6e4e35ba727364dbaf5, url: E3655S8I025.MR.dcm}
      E3655S8I026.MR.dcm: {sha256: 16db0a52153acb674316bf1576c6617f8578574d008cc0e097c13625c68e31f0, url: E3655S8I026.MR.dcm}
      E3655S8I027.MR.dcm: {sha256: bd637ce596854c9ac8c2d0e53ee3bc88f631522cb891753379c75d0ef7dc83fa, url: E3655S8I027.MR.dcm}
      E3655S8I028.MR.dcm: {sha256: 2764a3eb3d0e5e79d2d6d799c8f0e88d407c4bb259871d5972e83d8b30e0add5, url: E3655S8I028.MR.dcm}
      E3655S8I029.MR.dcm: {sha256: d8557ce9f4c7007453634020d015967fb7dfee08cc49287c187af7a3297f0cf6, url: E3655S8I029.MR.dcm}
      E3655S8I030.MR.dcm: {sha256: 2b3702a34a9c5dc3975c86117059771c9166c06ffceb6381e8735f9700b5b274, url: E3655S8I030.MR.dcm}
      E3655S8I031.MR.dcm: {sha256: 5f3b0d3d13ea704fc7f82e1537244278b94e298b9fe5e2843895fe7d069c8c3b, url: E3655S8I031.MR.dcm}
      E3655S8I032.MR.dcm: {sha256: 597a17560c8434ad9253ec2b5a53fde173adca3488b600f472901dcbdb0d7a81, url: E3655S8I032.MR.dcm}
      E3655S8I033.MR.dcm: {sha256: c93cc60cf932987406aa03af82696cd62d316eb615779e34e684b4014ea1f8c5, url: E3655S8I033.MR.dcm}
      E3655S8I034.MR.dcm: {sha256: 055249d4de24b4f56a76eb90ad7b0b0a224cd91663130a7a6076f83a95d9991b, url: E3655S8I034.MR.dcm}
      E3655S8I035.MR.dcm: {sha256: d0f93180926ebfe8dfb8cad585f2f08e1105d53e1188639d589cefb243806c6b, url: E3655S8I035.MR.dcm}
      E3655S8I036.MR.dcm: {sha256: 63bb6442f5d913263bc2672163b55132c1aadd957d52c0f97306d0476d01b2b6, url: E3655S8I036.MR.dcm}
      E3655S8I037.MR.dcm: {sha256: 0ebb27aab3248419c56920ec9b59177a42b3f42ead5ca3d72e591d8d0aa972e9, url: E3655S8I037.MR.dcm}
      E3655S8I038.MR.dcm: {sha256: 4d35ce03fc51d527f3320fb83ad7ac99d295e98e1021487df0469e3f5d0bdc5d, url: E3655S8I038.MR.dcm}
      E3655S8I039.MR.dcm: {sha256: 49bee666bba794f1734de258903ec5d4484c7a4971e927b67da0cfeec6ecd862, url: E3655S8I039.MR.dcm}
      E3655S8I040.MR.dcm: {sha256: 7a3165a7e13310752ee9b5b5369ad93b326444bb3eeacd240f1995c3b4d346ae, url: E3655S8I040.MR.dcm}
      E3655S8I041.MR.dcm: {sha256: b1d2849a6d3052fe0255e6964553f33ae4036378ec2865f99d4741fa5bfe4903, url: E3655S8I041.MR.dcm}
      E3655S8I042.MR.dcm: {sha256: b9a0f2be1132616df5eef076bb749626858b1882964815afe9083a633550fff5, url: E3655S8I042.MR.dcm}
      E3655S8I043.MR.dcm: {sha256: 49ea9e7107e8449e043e017f7be6208460810475f56f9fc7585cfe66864b9920, url: E3655S8I043.MR.dcm}
      E3655S8I044.MR.dcm: {sha256: 0c4c59d1a717a0202df0c457591ee3c5aa3bd5c09e171aa3222b8f3c194625b6, url: E3655S8I044.MR.dcm}
      E3655S8I045.MR.dcm: {sha256: b8309ffc3b2e906237092014e1f1e320da1d13c4d2f852c45f8a118fd8d4e25a, url: E3655S8I045.MR.dcm}
      E3655S8I046.MR.dcm: {sha256: 19f22f737ebdab6b1b24c8d188d77e27b8600837db919f0b31266c635a688e99, url: E3655S8I046.MR.dcm}
      E3655S8I047.MR.dcm: {sha256: 5564254be50be0a3fb7e4f35e9428caad338d73d54e39ea499ac70f37f704627, url: E3655S8I047.MR.dcm}
      E3655S8I048.MR.dcm: {sha256: 1a4c052b94532aa2c5fbe1c260ad667ac292b83bd5d58ee4f51256b9cd4621aa, url: E3655S8I048.MR.dcm}
      E3655S8I049.MR.dcm: {sha256: 74add274d199432fe664cd446c68e05567fa6638ca33dd2f09986cecd373247b, url: E3655S8I049.MR.dcm}
      E3655S8I050.MR.dcm: {sha256: 9f6547b3dbed425f451ef10d230b793161e69966d022c84972dff7037642df2e, url: E3655S8I050.MR.dcm}
      E3655S8I051.MR.dcm: {sha256: 03ac9d9fa6e707ecc59f57eab07aa59c21701892919913506cf998eeab2b60ed, url: E3655S8I051.MR.dcm}
      E3655S8I052.MR.dcm: {sha256: 5a352dd0d9274d4c7696301fee0d9eb24991f9e5f92cafc44fe4280d761c5758, url: E3655S8I052.MR.dcm}
      E3655S8I053.MR.dcm: {sha256: 6ac711115eb66b27810f2fdd4f42a028ba7103c7aa27fa243e198bf9499e272b, url: E3655S8I053.MR.dcm}
      E3655S8I054.MR.dcm: {sha256: 3a9f419048a73b066220cc96524b95abf028dd6da957b9a1ac0fe21138100aa3, url: E3655S8I054.MR.dcm}
      E3655S8I055.MR.dcm: {sha256: 229cf57570505a71cefde6a9a0c7ad2bfb84e2eada92b4a7ac5271e15c691ac1, url: E3655S8I055.MR.dcm}
      E3655S8I056.MR.dcm: {sha256: 9b1cbbac732ee773787603357d98c25eae491fe38007668bf9d2a64894ed4942, url: E3655S8I056.MR.dcm}
      E3655S8I057.MR.dcm: {sha256: b5f8669985359fd879c1129dff89347b3b182f9bf834cfa4bc8aa4c96836c73e, url: E3655S8I057.MR.dcm}
      E3655S8I058.MR.dcm: {sha256: c04d2bbf702e7a1a071cef0fe44fcf5e86bda6ca199b69bdf1d301d393d27558, url: E3655S8I058.MR.dcm}
      E3655S8I059.MR.dcm: {sha256: 5437795784286fd0eece171a6fa8c3ca2e8f95c62b7c9dce74cd962bacf4f448, url: E3655S8I059.MR.dcm}
      E3655S8I060.MR.dcm: {sha256: 87cd6218649a6d84db020162b0c18e1d9f61d49253a8c07f0332a49acab7e426, url: E3655S8I060.MR.dcm}
      E3655S8I061.MR.dcm: {sha256: 2288df3e791d8ca9169e59990ea689112569f31d04a1726f9794bf754610dec5, url: E3655S8I061.MR.dcm}
      E3655S8I062.MR.dcm: {sha256: 79f3b54e471f12c95eb643e5982437a97a5a8117151f1b3df6ced5b81ae66a91, url: E3655S8I062.MR.dcm}
      E3655S8I063.MR.dcm: {sha256: 94f6144bf503429ffcaca04add4b1b062b42125943087c9564e8216af63cc306, url: E3655S8I063.MR.dcm}
      E3655S8I064.MR.dcm: {sha256: e76149bdb7076530d216497c0714125a8213c6cbbe9c3c3bee9796a4bbafc74e, url: E3655S8I064.MR.dcm}
      E3655S8I065.MR.dcm: {sha256: fcb357a974ad442878cb449d968aafc08ded441fd5f203f3b6c2ba3fad619682, url: E3655S8I065.MR.dcm}
      E3655S8I066.MR.dcm: {sha256: 84bd87c80c5fd288ae02ef2581ef7e11f068f55c483f0e9b91bacff278bd8ac9, url: E3655S8I066.MR.dcm}
      E3655S8I067.MR.dcm: {sha256: 7ae1da678691d51c88359bb650326e83b5e60e0f824d2bcb26c07bc491347480, url: E3655S8I067.MR.dcm}
      E3655S8I068.MR.dcm: {sha256: e8184da53896d0a4ddc37a182a044a13be4fad7597d8f12a5ff6035642720a27, url: E3655S8I068.MR.dcm}
      E3655S8I069.MR.dcm: {sha256: 93c94d047095bbcd8214a777011c80e3e0f0ca422e6583296b99f629271ae869, url: E3655S8I069.MR.dcm}
      E3655S8I070.MR.dcm: {sha256: 6e1e2e53d7302ded2c6795dd051e3d2bdbdfba0f0a90bfdfb3f509a581791b61, url: E3655S8I070.MR.dcm}
      E3655S8I071.MR.dcm: {sha256: df2433bb99195035c7775b0d8ffc2727796d915983d86dfdf34df005f9a3b25e, url: E3655S8I071.MR.dcm}
      E3655S8I072.MR.dcm: {sha256: a05ec5369faba9564aeba81e8fb9aed95e983eaa8ad3b8f4944269899b84c75b, url: E3655S8I072.MR.dcm}
      E3655S8I073.MR.dcm: {sha256: 3eb88204ee758eb5933aa0623fd4eab1e6a7a25bcd65f5e0e92cd13d7373c229, url: E3655S8I073.MR.dcm}
      E3655S8I074.MR.dcm: {sha256: dd9bb60f0e5f28907bea601128ab4756b625ee12691f9ed0f6c2508ef0c34c5e, url: E3655S8I074.MR.dcm}
      E3655S8I075.MR.dcm: {sha256: 69e58aade7b9084beeec0e4555618f32fb4ca527ca5ad274a99ae65e7380c9d5, url: E3655S8I075.MR.dcm}
      E3655S8I076.MR.dcm: {sha256: 6e5c8758a40623c9f29cdaff0e4505b904dc19af64c942f8b322ca9a693a4b33, url: E3655S8I076.MR.dcm}
      E3655S8I077.MR.dcm: {sha256: 9659f51ad12df86f5381187efc7f0a0ce78bc3ac95cf1a6c8c841764ac1c099d, url: E3655S8I077.MR.dcm}
      E3655S8I078.MR.dcm: {sha256: 6012b98cab828e04266529e609e1406d6c475bbbb1a3c550c6b2310f19dbc738, url: E3655S8I078.MR.dcm}
      E3655S8I079.MR.dcm: {sha256: d7c827a8c42bbc54f23bea108454adaf95e9b01bef0e4a040e10d39d6a769699, url: E3655S8I079.MR.dcm}
      E3655S8I080.MR.dcm: {sha256: 18a56849e207f53370d38811a2044c34af17f2cdb8ee52931e03aafd5f1d5e08, url: E3655S8I080.MR.dcm}
      E3655S8I081.MR.dcm: {sha256: 940641919185b21c45dc120ab21824ad7d6627524b9e08e7ea4eb8edf7d6c679, url: E3655S8I081.MR.dcm}
      E3655S8I082.MR.dcm: {sha256: 0306c9400bdaf932237768f1ed0fbfcda635498ccb8bdf8ff94634c04f3c3137, url: E3655S8I082.MR.dcm}
      E3655S8I083.MR.dcm: {sha256: 9a933082e279bf787f8e9f0f09865a40359bf917044e168f1a46b59bdb7040ae, url: E3655S8I083.MR.dcm}
      E3655S8I084.MR.dcm: {sha256: 4173e9a92beab970dccfb48ec25594bcafed64f572a3b78f4492f7baa1d4ef0f, url: E3655S8I084.MR.dcm}
      E3655S8I085.MR.dcm: {sha256: 5ca238f918893f55eb0187f4dd0d69bb4b62f493b4cf0e44833c929aa099f4bb, url: E3655S8I085.MR.dcm}
      E3655S8I086.MR.dcm: {sha256: 1940d32b7a598c7dc8f552c9d494101a340ad4af454e3948ccd53e9f0ebe459a, url: E3655S8I086.MR.dcm}
      E3655S8I087.MR.dcm: {sha256: a169466c278428b04c27168341f7a2fb7f9844a2165a55b9f9ae50512a869ecc, url: E3655S8I087.MR.dcm}
      E3655S8I088.MR.dcm: {sha256: c08c093b74968e5cf9c4e953332f9cdabc957787df41fc11d6f73e43087b1654, url: E3655S8I088.MR.dcm}
      E3655S8I089.MR.dcm: {sha256: 0e80099875dd410b9d7f4459347eb8f415439723c7d7ec615793abf9c2ec9710, url: E3655S8I089.MR.dcm}
      E3655S8I090.MR.dcm: {sha256: 8604ccf90484322dd5803e46a81000cfeb326b52c5098a02ed6e2676d002e5f3, url: E3655S8I090.MR.dcm}
      E3655S8I091.MR.dcm: {sha256: de79fa1823f89c3f810b79da485cf11cdf5e54920b0c2c72f877bbb8729e4d41, url: E3655S8I091.MR.dcm}
      E3655S8I092.MR.dcm: {sha256: e035bbc6b9cfe701689f92baaa5dfb2cfa170ced7bb561583fa9ec81a20e1b36, url: E3655S8I092.MR.dcm}
      E3655S8I093.MR.dcm: {sha256: 4a05c3ecab86347e081c0cbefe573640d465de916e65cb1febca92f239c7499d, url: E3655S8I093.MR.dcm}
      E3655S8I094.MR.dcm: {sha256: ec0472b2c839622963fc8a2cb365ed14c5e3607da441ef7b9961b1d74def6c05, url: E3655S8I094.MR.dcm}
      E3655S8I095.MR.dcm: {sha256: 4ae46395410a8f2d6de63239cdceaee71725b2393d98a5dfe2daa700ed805be1, url: E3655S8I095.MR.dcm}
      E3655S8I096.MR.dcm: {sha256: c0bc31b519de97e7ab424d09c91e8577abe84e67801676ccc566abb15a664c92, url: E3655S8I096.MR.dcm}
      E3655S8I097.MR.dcm: {sha256: cbed0c3f0e1b95e9f2081e2d18f2f0c43768a624f62fdad74c0efe91fe7598e2, url: E3655S8I097.MR.dcm}
      E3655S8I098.MR.dcm: {sha256: d283fc650a62c6125a46c731d282183c6a0db88be7b5c4931d74e76f6a1b8432, url: E3655S8I098.MR.dcm}
      E3655S8I099.MR.dcm: {sha256: 1bd979665d9cf62cfa1e3ea84de6af7660b4232d3f6f6a333b313fc8b60c207f, url: E3655S8I099.MR.dcm}
      E3655S8I100.MR.dcm: {sha256: 293e6e526b13aadeedf32b6172cd93d10770d47f937cb33ebe507ff405bac2f0, url: E3655S8I100.MR.dcm}
      E3655S8I101.MR.dcm: {sha256: ae12e4392b520710a4e77bdce5e8536cb4574fe9ee11b869e7ce5edaa993fce6, url: E3655S8I101.MR.dcm}
      E3655S8I102.MR.dcm: {sha256: 1252ab1568bc61edc0224e0f5bd3a3396c81b4a5453a8144b0e23c3be8f9f111, url: E3655S8I102.MR.dcm}
      E3655S8I103.MR.dcm: {sha256: e7ee2d9d5b752bd2cc0ebd689981d1e859be16deb3f2fba24115a9a58c2a8412, url: E3655S8I103.MR.dcm}
      E3655S8I104.MR.dcm: {sha256: bb0216890887d83db6c54e189dd66cfb467e2e185239681b247ed08c1d0736ce, url: E3655S8I104.MR.dcm}
      E3655S8I105.MR.dcm: {sha256: 5dcb78187c81ad06c10334fae7c2584c18a1f81c11b179de5743ec9f54e72a48, url: E3655S8I105.MR.dcm}
      E3655S8I106.MR.dcm: {sha256: 434eed8d81413a99b2b11c5c4dc1c8eede3d15ae23d6bd87f23b9ff6700509c0, url: E3655S8I106.MR.dcm}
      E3655S8I107.MR.dcm: {sha256: f5000b3d9b2a2fff6e2d19de98907522ad32a9358e499216afa480ef7a0d3344, url: E3655S8I107.MR.dcm}
      E3655S8I108.MR.dcm: {sha256: 7957ddc77ddb65064212692ac1deae3780b3c8b2cdc3d0406ab9f857ef1ba0f9, url: E3655S8I108.MR.dcm}
      E3655S8I109.MR.dcm: {sha256: a5da2194e5fa7dba1147cfa1b9d881a182bd9d09417516717b605bce0ddfbd00, url: E3655S8I109.MR.dcm}
      E3655S8I110.MR.dcm: {sha256: 2d066105c61714735354b18656774a1c1526451e87e2307e0d4cf81942d38cf7, url: E3655S8I110.MR.dcm}
      E3655S8I111.MR.dcm: {sha256: 7212439e0fdcfab4421acfb9398c3879e16708a0a7685225d15a05879eaea8d4, url: E3655S8I111.MR.dcm}
      E3655S8I112.MR.dcm: {sha256: 0910ebb0a0f35fac617d405a6de1836b0e92b3457f804ca70c993766128952e9, url: E3655S8I112.MR.dcm}
      E3655S8I113.MR.dcm: {sha256: cf9f482e23ab232c9dbcde7959da92bbb66d1c4643fa06d40b8949f16507b88e, url: E3655S8I113.MR.dcm}
      E3655S8I114.MR.dcm: {sha256: 86b5050b8152f3feb177e331c86a516a9005afc5a608c6346cdac95dfef615cd, url: E3655S8I114.MR.dcm}
      E3655S8I115.MR.dcm: {sha256: 43a282aba6426ae6eb0f6738faafb04562cb11b1e9c7eb7c427463e0a07e932f, url: E3655S8I115.MR.dcm}
      E3655S8I116.MR.dcm: {sha256: 237257f49139ed3045c5951c67fbc911099b585c20c688670b9e3b9849b10a6b, url: E3655S8I116.MR.dcm}
      E3655S8I117.MR.dcm: {sha256: 23e5c8854de12b742626aef4eb4a1810790d8d9cfe3d0957b9c5b494cab2296f, url: E3655S8I117.MR.dcm}
      E3655S8I118.MR.dcm: {sha256: 3e1e87e6115dc6741663835f6c1bef7d550bda5c8f323924058ada16b1605a15, url: E3655S8I118.MR.dcm}
      E3655S8I119.MR.dcm: {sha256: 9c5c4ba411e28d858f1a0a5d7e8a0e3f63646f453043d45a9f3ef02dab06f4c4, url: E3655S8I119.MR.dcm}
      E3655S8I120.MR.dcm: {sha256: cfe8f2756d07d9f95f124a15ebebaab1b583efa7b7586940451ce511df735d16, url: E3655S8I120.MR.dcm}
      E3655S8I121.MR.dcm: {sha256: 23b5f26a1da08818687ddb74c131dad738a621f95142ff55d88959881b0bb8bb, url: E3655S8I121.MR.dcm}
      E3655S8I122.MR.dcm: {sha256: 952ea15a2e2a6a9b9dcdb8c26b12e7ec04ecc5819dee679236658c700a82d669, url: E3655S8I122.MR.dcm}
      E3655S8I123.MR.dcm: {sha256: cada1aae18c4c3d55553213c718de486a39d0abb22d061c194a497c3a5c1d5ef, url: E3655S8I123.MR.dcm}
      E3655S8I124.MR.dcm: {sha256: 598d7807ae53d8f25d8ecfecb2c65e2b8f20b5212dbfc85c0ea666306cbde23f, url: E3655S8I124.MR.dcm}
      E3655S8I125.MR.dcm: {sha256: d4bd4425459351e407f20f5cd8b72d7efb8cc2f416c00d2e33ca71b3daeed220, url: E3655S8I125.MR.dcm}
      E3655S8I126.MR.dcm: {sha256: f658eeb0d92b9163593760b8202b1601e1ca1f4dbaef9f4e090d2280597d180d, url: E3655S8I126.MR.dcm}
      E3655S8I127.MR.dcm: {sha256: 98eb47060baa7efeb6605d64b4a580fcadba8d40f06ea0f15eff096faa18744b, url: E3655S8I127.MR.dcm}
      E3655S8I128.MR.dcm: {sha256: 95acef0278a8287919325c8d9e1469cd49e3b52d9515ae5ff4c244e63bb20218, url: E3655S8I128.MR.dcm}
      E3655S8I129.MR.dcm: {sha256: 0f35ef51674e93623cf2946c05ecb6077d161bebf8f47804eb9a6dde0354f770, url: E3655S8I129.MR.dcm}
      E3655S8I130.MR.dcm: {sha256: 824265fd91c5c2895956ba54bc34e7c4e5b28ac758f1e9c05198e2591846f88e, url: E3655S8I130.MR.dcm}
      E3655S8I131.MR.dcm: {sha256: e1e38c4f4e45d4e4b960f7ec60f3840086b01e10018fea614c27c772839d32ac, url: E3655S8I131.MR.dcm}
      E3655S8I132.MR.dcm: {sha256: 64498b83d62680f81b09742fc57961b69124d5f036ebdb8fb11670afbb8ea5bb, url: E3655S8I132.MR.dcm}
      E3655S8I133.MR.dcm: {sha256: 7abe69f2769a04b9a65254a8a3250f4c69c8150e0de6ada2b3ecb84b32ae4dac, url: E3655S8I133.MR.dcm}
      E3655S8I134.MR.dcm: {sha256: ccc54c529bf1b02fd8765c5e0168ac9946ad2dd1e452162a595d3d0b04d87ef8, url: E3655S8I134.MR.dcm}
      E3655S8I135.MR.dcm: {sha256: b47afeb1e2ce30b9489b155d5e8389f765561a444562ce5bc26ff33caf6b0648, url: E3655S8I135.MR.dcm}
      E3655S8I136.MR.dcm: {sha256: 290ac479b806d17e08f6edf6349f6d18fda317a2f008729e03ee3fa9bd168bfb, url: E3655S8I136.MR.dcm}
      E3655S8I137.MR.dcm: {sha256: 059e13831ed4fafcb1732b22ab9d5a9799dac53391753c9e03e5627e55884025, url: E3655S8I137.MR.dcm}
      E3655S8I138.MR.dcm: {sha256: c4bbfd3ccee2a57ec4433c7eb7589a5b59d46bb48c9e1e910175694a77bebcc5, url: E3655S8I138.MR.dcm}
      E3655S8I139.MR.dcm: {sha256: 0fd5849b7f6a7bed3637aeadaad20b960e34bb1399280d994dbf22c523868c9d, url: E3655S8I139.MR.dcm}
      E3655S8I140.MR.dcm: {sha256: 90c98d6eed30535603b65523991557f0a41dc393d0b41438e9a1e6abd0e3a6ed, url: E3655S8I140.MR.dcm}
      E3655S8I141.MR.dcm: {sha256: 11b1e36da43adbcb2740813d07f6afcc3f300a6e1b1a110f0fe1a256364e7ee6, url: E3655S8I141.MR.dcm}
      E3655S8I142.MR.dcm: {sha256: 1d37acee7b082885bdfb3559224090d1ae9eafa723f37c429bed43713753862f, url: E3655S8I142.MR.dcm}
      E3655S8I143.MR.dcm: {sha256: 25a5e4074b25b4ab211ec8f69e9eaad9ce4bbc2575311787ac5506f3d9f0937f, url: E3655S8I143.MR.dcm}
      E3655S8I144.MR.dcm: {sha256: e09d309758327ffc2acea5f74e417a581555d868b8a53b45ebbf55db0a06ade8, url: E3655S8I144.MR.dcm}
      E3655S8I145.MR.dcm: {sha256: a74d631ef0c2b820046e6bc6ab3f13f4967b9a70704ec10ed0ff86b8be7a50d7, url: E3655S8I145.MR.dcm}
      E3655S8I146.MR.dcm: {sha256: 444bd5bcc9490c03e2e797092d5e522b738dad49e2ec3e560d28d2856af15414, url: E3655S8I146.MR.dcm}
      E3655S8I147.MR.dcm: {sha256: fd465e97d43432982e5e9ad42851a444fb1180d6f844ac1c10cbdd1ee76e00e7, url: E3655S8I147.MR.dcm}
      E3655S8I148.MR.dcm: {sha256: 792c3c9dd0116e45bf2cd1d1dc19cd428a19d6af27024570f02e19177e395e7e, url: E3655S8I148.MR.dcm}
      E3655S8I149.MR.dcm: {sha256: 89f56e5e8302aae2622896c7ba0279bef38cfbea64f3cb0ee9689a0b6b87fb47, url: E3655S8I149.MR.dcm}
      E3655S8I150.MR.dcm: {sha256: 84470c5f7dded6fb32093481560330324bc2d22aba0f5c464969e68021476d0c, url: E3655S8I150.MR.dcm}
      E3655S8I151.MR.dcm: {sha256: 1c561c5bca3790b0ddd248a8ff8200eb735d4d8160037d48c9711957ea0a084c, url: E3655S8I151.MR.dcm}
      E3655S8I152.MR.dcm: {sha256: 46cd7bb7dfc55d75644c693039c205d66a619bdb3da6932c1efbdccd17ef4db3, url: E3655S8I152.MR.dcm}
      E3655S8I153.MR.dcm: {sha256: 848a8cc13fc6b974aa3c2a616709a8ad39658c50433d1e0d9b0718ba87093183, url: E3655S8I153.MR.dcm}
      E3655S8I154.MR.dcm: {sha256: 802ce5de1eedc09aa9d5e53154d96822df4b183e917591352c49c568122cb054, url: E3655S8I154.MR.dcm}
      E3655S8I155.MR.dcm: {sha256: 1380a80e0d8c131c5be9bef72e9c2c0effb18cd4c25d1f53ec321d56eefb8491, url: E3655S8I155.MR.dcm}
      E3655S8I156.MR.dcm: {sha256: f13ee61fec8b64a11947002da23c3796a87ac8c8bba6ee8c5fe4c4bb5a67f7a7, url: E3655S8I156.MR.dcm}
      E3655S8I157.MR.dcm: {sha256: 8153171e12152a87da4cb49a89c7b37b63dd33e17b00ca478a5c96e34b555889, url: E3655S8I157.MR.dcm}
      E3655S8I158.MR.dcm: {sha256: 9dd2a672cdd489efc2c8626c2d4e178e8ddaef4e6474796ff2bfdd531b1c5e85, url: E3655S8I158.MR.dcm}
      E3655S8I159.MR.dcm: {sha256: 462a6a3aa4868d0cd104a315a9eefe88087d3db236b48b756a15d5c31d63d47f, url: E3655S8I159.MR.dcm}
      E3655S8I160.MR.dcm: {sha256: 15169b2150b9da5bf4fb1d811e70af8bc24979a7e845e4780820af50252ef55d, url: E3655S8I160.MR.dcm}
      E3655S8I161.MR.dcm: {sha256: 2ae6f7e2cdf48ef80bb927595e36a0aa3f24b26e574b514ffe35399a7f8819aa, url: E3655S8I161.MR.dcm}
      E3655S8I162.MR.dcm: {sha256: 6c845dd8bbffb14a3d80e78bba0efc3a32abd57648861e86e706a522ba607818, url: E3655S8I162.MR.dcm}
      E3655S8I163.MR.dcm: {sha256: 268e47805da5d19236b7ab00ce7ab2d5a05171963c3fdfa60d967d5dad46a135, url: E3655S8I163.MR.dcm}
      E3655S8I164.MR.dcm: {sha256: 9305b7dc504db513e7d28f84d928f101cd4aa9ee0a77aa21f8e7095dc73b6efb, url: E3655S8I164.MR.dcm}
      E3655S8I165.MR.dcm: {sha256: e061b40aa27a45e5248aa6be95b6f278a777700e88872dfe84a169d2d4dc5740, url: E3655S8I165.MR.dcm}
      E3655S8I166.MR.dcm: {sha256: d54590f6119db62e8f748dad661da719fe5d690ed85f3d30bc46492f02e7f16d, url: E3655S8I166.MR.dcm}
      E3655S8I167.MR.dcm: {sha256: 82d72a86ed6a2c4a96643ff30b28c32951b6871c1df72204649c0a0cd17e92dd, url: E3655S8I167.MR.dcm}
      E3655S8I168.MR.dcm: {sha256: 09c1734f4147575cd474c8c26558f10ea46be120b1279fbe561f950230bf9ee2, url: E3655S8I168.MR.dcm}
      E3655S8I169.MR.dcm: {sha256: 121acf14c5b67bb4acbf10206f4cab8a8ce5cc12db8e666fbe3b49020ccde923, url: E3655S8I169.MR.dcm}
      E3655S8I170.MR.dcm: {sha256: 007cc5a2b9448e942c18b917c48c3ccdd98a2bef738e3a1e9df526714b5d6030, url: E3655S8I170.MR.dcm}
      E3655S8I171.MR.dcm: {sha256: 7e4efca1f0f585565889dce2228e7d9c0a928558b5648992d45c05c1b3e0e20e, url: E3655S8I171.MR.dcm}
      E3655S8I172.MR.dcm: {sha256: 4af15b9af5b2d1bb50c46ca3f46a9b22e23a9d12b1988945a3ba34efba399da7, url: E3655S8I172.MR.dcm}
      E3655S8I173.MR.dcm: {sha256: 83b8f2a19413438f0471c82018e39128a1681054b7cd45ab31f9ae34b14855ed, url: E3655S8I173.MR.dcm}
      E3655S8I174.MR.dcm: {sha256: 662a55cdfd8fa621efa11f6d47c3cada57aa941e76e37b3840954f810617a805, url: E3655S8I174.MR.dcm}
      E3655S8I175.MR.dcm: {sha256: 22cf4c08acc0bf399ae03ee325cfe97d3b05015a8e25708f7c10c933abf4a882, url: E3655S8I175.MR.dcm}
      E3655S8I176.MR.dcm: {sha256: f7f7ebf5f085bee77fb39a6a27d12aae8fa155ff496987ba2c4e17c4c5ee783d, url: E3655S8I176.MR.dcm}
      E3655S8I177.MR.dcm: {sha256: 5d5de766d7f0d6682f99ac7c132bdb897ebc367abf5c72adf87570c0d600beba, url: E3655S8I177.MR.dcm}
      E3655S8I178.MR.dcm: {sha256: 93581a5560b6bb4f8d68d610a13abd1eb716badc0a89802fd91744a72b3eda86, url: E3655S8I178.MR.dcm}
      E3655S8I179.MR.dcm: {sha256: e034d2b723a489c21d655c7418b65cc733251321b9d11061b0a9ae6b1e072f41, url: E3655S8I179.MR.dcm}
      E3655S8I180.MR.dcm: {sha256: 0a9c6fb379c8133c92265b18bf787e33af9391d76d0a2335a1ac410d85bb8d67, url: E3655S8I180.MR.dcm}
      E3655S8I181.MR.dcm: {sha256: 0d58c012a18b39596126ce4164b988d810d294c1c1ef651f51a07548a7cd39fb, url: E3655S8I181.MR.dcm}
      E3655S8I182.MR.dcm: {sha256: 17fd8f76da37fa6a9d8e6abbdac1cc2a72f9040d7964a5aa5d0f16da1fb0a026, url: E3655S8I182.MR.dcm}
      E3655S8I183.MR.dcm: {sha256: 211c5f2387acb3da17babd35c6a1450621f38c7cb94d3b271a319a5a2f08af7a, url: E3655S8I183.MR.dcm}
      E3655S8I184.MR.dcm: {sha256: 2d4f800b19fc6a51b657712a744337729f4fc62770957c2127b4c56d7f72226f, url: E3655S8I184.MR.dcm}
      E3655S8I185.MR.dcm: {sha256: 39d5fa981324df2634b8da4e0b4f0f10e132d53c7fafd0e54bba429e1be58906, url: E3655S8I185.MR.dcm}
      E3655S8I186.MR.dcm: {sha256: b6adf5758f0eb67dc4ca495a710faf1c4f4a8446c31a5108151a6aca59b4176a, url: E3655S8I186.MR.dcm}
      E3655S8I187.MR.dcm: {sha256: 26bf95a9aacedb60026f8bdfc110a56ceb78d07a6ca5706590df29c527eb4c76, url: E3655S8I187.MR.dcm}
      E3655S8I188.MR.dcm: {sha256: ac7f40f16def76fa3bcce98c54e6b3b4039126956a24f308ecebb5f27fffc822, url: E3655S8I188.MR.dcm}
      E3655S8I189.MR.dcm: {sha256: eaf683eca4cef0bead32644b4f157d755c29bcb5251466dfe90ca9313b2488bf, url: E3655S8I189.MR.dcm}
      E3655S8I190.MR.dcm: {sha256: 3578d38c14004526798c23bd3e9574d96a689aa0d502605896911f5c907c782a, url: E3655S8I190.MR.dcm}
      E3655S8I191.MR.dcm: {sha256: 8caec0abe5d2a5526332b98c8026c009d1b1540919cfac7a1be81c0736d736f6, url: E3655S8I191.MR.dcm}
      E3655S8I192.MR.dcm: {sha256: 10e311d59bf83bf8bffa2860c452bb5b1aee86144f5e103f106518a8bd47f5b4, url: E3655S8I192.MR.dcm}
  ecg-bank:
    about: Real predictions of 14 models and 5 sets of human reads, for 827 held-out ECGs with 6 findings
    credit: Ribeiro et al. 2020, labelled by their cardiologists
    licence: MIT
    origin: Converted from antonior92/automatic-ecg-diagnosis at commit 403934867cea25a85b54faca025ac65b1ac18a45.
    files:
      truth.csv: {sha256: 396ec6a5e9071490ab3ba3dee3e543aeb632500b6215daa85384d999d7cea7ed}
      models: {sha256: f1c94ecf21c14ad047bc52eb3d80de6d60f9438c6b14629c3d215a61c0f2945a}
      readers: {sha256: addff16a37cca8c0ed1cb95444d11b1da609c2b40ea9c409bc4b12ddc556c1d8}
  negex:
    about: 2,376 real, de-identified English clinical sentences, each with a concept that is affirmed or negated
    credit: Chapman et al., labelled by their annotators
    licence: Apache-2.0
    origin: The unchanged file negex.python/Annotations-1-120.txt of chapmanbe/negex.
    base_url: https://raw.githubusercontent.com/
    files:
      annotations.tsv: {sha256: 7e844c5ea0a0ef0d16f1308fa1074c00e0fb31cfbe38a61999d34a56a2d98dc7, url: chapmanbe/negex/d136b972b5d214959807ad5de1881a3225541fe7/negex.python/Annotations-1-120.txt}
  nuclei:
    about: A real 2D movie of breast-cancer cell nuclei, with every cell's lineage, a sparse fifth of it, and outlines grown from the true centres
    credit: Images after Jacquemet, Zenodo record 4034976; lineage from the DL@MBL course
    licence: Not confirmed, so no picture of it is published here
    origin: The left half of data/exercise1 in dlmbl/tracking at 372b373ed0f0861f76ace1a59df097e84cecd659.
    files:
      movie.tif: {sha256: 608abd8a61e3d17411762942a33fe15549592ba001e70fd60cc3165c9c4ab78b}
      outlines.tif: {sha256: 94d2f06938894b27c60190393e8547e2c396a846acf48ea8f21bbfab72598e99}
      sparse.csv: {sha256: f6f09003b9d944d9556b106677aa5fdcc6bdc531043574405614c137acea5404}
      truth.csv: {sha256: 53a5748f15798397b919bb198cf796187db3476b9fab8483e4dfddbfed37728d}
  worm:
    about: A real 3D movie of a C. elegans embryo's membranes, with an AceTree lineage of every nucleus, a sparse fifth of it, and watershed masks
    credit: Cao, Wong, Zhao and Yan 2019, doi:10.1186/s12859-019-2720-x
    licence: MIT
    origin: Cropped and binned from cao13jf/3DMMS_public at e454d9fb6583295aab1593037338a702b4671c78.
    files:
      LICENSE: {sha256: 2fed8041fc1b35341534767d919266c56ce5e94f7d0b18faffcd80d4983e7195}
      masks.tif: {sha256: b969d8773af67e208c5bad7228abe74da68ce35e1096b56b9507bdfcb71da0c6}
      movie.tif: {sha256: a8af71c1a5ac9c32b7b0778c21abcd554ea2eebcac002627597f16bd437aa415}
      sparse.csv: {sha256: 9c172ae3ad3ccd71759c0b9a21c1abf6d7d5ba78e8a8fbbbcbf83944c16802d6}
      truth.csv: {sha256: e27973cbbfdb53bee02c581e35a4b754d68bbd2839ec0ff7e5d0552c5a863dd0}
  myoblasts:
    about: A real phase-contrast movie with every cell's lineage, and 780 frames of that experiment's lineage without pixels
    credit: Ker et al. 2018, doi:10.1038/sdata.2018.237, tracked by its authors
    licence: Reported as CC BY 4.0
    origin: The left half of data_sample in JunyaHayashida/MPM at 71ebcaf01d54a9427a92e210c76e66a6b10ba293, and data/C2C12 in NoneqPhysLivingMatterLab/laptrack-optimisation at 8ca68ab49525430cbf041e7d9a8bcc05ce9dfe64.
    files:
      long-lineage.csv: {sha256: 1bb93cebfd2ca13de9fa8b229a0219c244814e5801a536462d885709cc8b5c4a}
      movie.tif: {sha256: ff12169c3b4c05ac11baf918ae40d21e271d63372cda181e7a7368f8873c4d8f}
      sparse.csv: {sha256: 5b07232cf6bbf7c7a74b8ebbdb7498f5274367a70cb92eefe31604465e6fa0d5}
      truth.csv: {sha256: 4bf1ba8c1e309bec3a094ebcda73f35eeef00167d1591e5e6e07eede862f4fe3}
  epidermis:
    about: Real masks of touching cells in live mouse skin, with their lineage; no pixels
    credit: Yamamoto, Cockburn, Greco and Kawaguchi 2022, doi:10.1371/journal.pcbi.1010477, their ground truth
    licence: Apache-2.0 upstream
    origin: Area 1 of data/homeostasis in NoneqPhysLivingMatterLab/laptrack-optimisation at 8ca68ab49525430cbf041e7d9a8bcc05ce9dfe64.
    files:
      LICENSE: {sha256: c71d239df91726fc519c6eb72d318ec65820627232b2f796219e87dcf35d0ab4}
      masks.tif: {sha256: 3811af67aaf1734d1098116b8c6adeda1f4cf14d0995b5d7d77e88c2ded9fcbd}
      truth.csv: {sha256: e71ff8452a728e6e053738cfd22b99445746c5e2a242bc6bc59ce10ccaea11db}
  spine-mri:
    about: Real lumbar MRI of 218 patients as PNG, one middle sagittal slice a series, with seven labels a study
    credit: SPIDER, van der Graaf et al. 2024, doi:10.1038/s41597-024-03090-w, graded by their radiologist
    licence: Reported as CC BY 4.0
    origin: Shrunk from the PNGs of ejd230001/medvisor at 4e4fb3111b08b62681f66dcf9058f3ae7f1e1ba5.
    files:
      labels.csv: {sha256: f820c8b7c0f56125884797ab8247dbc49490412700ee95b289498bad7d2f7106}
      studies: {sha256: 74185877267aa2d91fd8df4c8052f1b24fe2243df73b1470b2afecbc365cc7c4}
  spine-about:
    about: Sex and scanner of the spine-mri patients, and 515 real radiologists' notes on other patients' lumbar MRI
    credit: SPIDER, van der Graaf et al. 2024 (patients); Sudirman et al. 2019, doi:10.17632/s6bgczr8s2.2 (notes)
    licence: Reported as CC BY 4.0
    origin: The notes are unchanged from kingofsword248/Redis-data at 63c31cf5d7dac82600baa75d5d8caa2f9c82124e.
    files:
      notes.xlsx: {sha256: 3ec6d554fe277cb02554e783a36ad89ebfd58f121206ce3c9cf9158f22d954a7}
      patients.csv: {sha256: 15a2638f9c3ef6963f960244ca7b18037a80f2725cf65b9dc1212a108ad8811e}
