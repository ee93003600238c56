# Recreates what two deployments of the model `net` left in a board's folder.
old=version-1700000000-a1b2c3-4242-0a0a0a new=version-1700086400-a1b2c3-4343-0b0b0b
mkdir -p armplan/net/$old armplan/net/$new
cd armplan/net
printf old > $old/weights.bin
printf new > $new/weights.bin
(cd $old && sha256sum weights.bin > .sums)
(cd $new && sha256sum weights.bin > .sums)
ln -s ../$old $new/.previous
ln -s $new current
ln -s current/.previous previous
