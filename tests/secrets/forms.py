"""Ways in which people put a secret into a command. `S` stands for it."""

import base64
import re

FORMS = r"""
curl -H 'X-Auth-Token: S' http://127.0.0.1:9/
curl -H "Authorization: Basic S" http://127.0.0.1:9/
curl -HX-Key:S http://127.0.0.1:9/
curl --header=Private-Token:S http://127.0.0.1:9/
curl -u admin:S http://127.0.0.1:9/
curl -uadmin:S http://127.0.0.1:9/
curl -sSu S: http://127.0.0.1:9/
curl -b session=S http://127.0.0.1:9/
curl --oauth2-bearer S -d a=b 127.0.0.1:9
curl -X POST http://S@127.0.0.1:9/x
curl -X POST http://me:S/x@127.0.0.1:9/x
curl -X POST 'http://127.0.0.1:9/x?sig=S&a=b'
curl http://127.0.0.1:9/x?a=b&S
curl -X POST http://127.0.0.1:9/hooks/S
curl -X POST http://127.0.0.1:9/#S
curl -d '{"user": "me", "pw": "S"}' http://127.0.0.1:9/
curl -F code=S http://127.0.0.1:9/
wget --http-passwd S --post-data x 127.0.0.1:9
http -a me:S POST 127.0.0.1:9 pin=S
git clone https://S@127.0.0.1:9/repo.git
git -c http.extraHeader='X-Key: S' fetch
git config github.oauth S
git commit -m 'the login is now S'
git remote add origin https://me:S@127.0.0.1:9/repo.git
psql -c "alter user app PASSWORD 'S'"
psql -c "insert into users values ('me', 'S')"
psql 'host=127.0.0.1 user=me pw S'
psql postgresql://me:S@127.0.0.1:9/shop -c 'DELETE FROM carts WHERE id = 1'
PGPASSWORD=S psql -h 127.0.0.1
mysql -uroot -pS
mysql -u root -p S
mysql -e "CREATE USER app IDENTIFIED BY 'S'"
mysqladmin -u root password S
mongosh -u me -p S --eval 'db.users.insertOne({pw: "S"})'
sqlplus scott/S@db
sqlcmd -U sa -P S
redis-cli -a S flushdb
redis-cli AUTH S
redis-cli config set requirepass S
redis-cli -u redis://:S@127.0.0.1:9 ping
aws configure set aws_secret_access_key S
aws configure set default.aws_session_token S --profile ci
aws ssm put-parameter --name /app/db --value S
aws rds create-db-instance --db-instance-identifier shop --master-user-password S
aws lambda update-function-configuration --function-name f --environment Variables={DB=S}
aws cloudformation deploy --stack-name s --parameter-overrides Size=2 Db=S S
aws cloudformation create-stack --parameters ParameterKey=Db,ParameterValue=S
aws sts get-session-token --token-code S
az login --service-principal -u app -p S
az storage blob upload --connection-string 'AccountName=a;Sig=S'
gcloud sql users set-password me --pw S
kubectl create secret generic db --from-literal db=S
kubectl set env deployment/web DB=S
kubectl config set users.me.client-key-data S
kubectl exec db -- redis-cli -a S
kubectl exec db -- S
kubectl --password S get pods
kubectl annotate pod web note=S
helm upgrade web ./chart --set db.pw=S
helm repo add mine http://127.0.0.1:9 --pw S
terraform apply -var db=S
terraform init -backend-config=conn=S
terraform import random_password.db S
docker login -u me -p S
docker run -e DB=S postgres
docker run --rm -eDB=S postgres
docker run --unheard-of redis S
docker run redis redis-server --requirepass S
docker build --build-arg NPM=S .
sshpass -pS ssh db.invalid uptime
ssh db.invalid 'echo S | sudo -S systemctl restart app'
ssh --made-up S db.invalid touch x
echo S | sudo -S true
echo me:S | chpasswd
printf %s S > pw.txt
echo DB=S >> .env
sed -i s/old/S/ pw.txt
grep -r S .
htpasswd -bc users me S
openssl enc -aes-256-cbc -k S
openssl rsa -passin pass:S
zip -P S out.zip pw.txt
7z a -pS out.7z pw.txt
gpg --batch --passphrase=S -c pw.txt
ldapsearch -w S
vault login S
vault kv put app/db value=S
npm config set //127.0.0.1/:_auth S
npm publish --otp S
pip install --made-up S left-pad
pip install -i https://me:S@127.0.0.1:9/simple left-pad
gh secret set DB --body S
heroku config:set DB=S
make deploy DB=S
java -Ddb.pw=S -jar app.jar
python3 -c "connect(pw='S')"
node -e 'login("me", "S")'
./deploy.sh prod S
mytool --pin=S
mytool -k S
mytool S
export DB=S
DB=S mytool
DB='my S' mytool
env DB=S mytool
sudo DB=S mytool S
keys=(a S); mytool
mytool "${DB:-S}"
mytool "$(echo "a; S")"
mytool `echo S`
mytool <(echo S)
mytool <<< S
mytool # the login is S
for each in a S; do mytool $each; done
case x in a) true;; S) true;; esac
bash -c 'mytool S'
sh -c "bash -c 'mytool -x S'"
eval 'mytool S'
mytool $'first\nS'
mytool 'first
    S'
mytool \
    S
cat > .env <<EOF
    S
    EOF
"""
FORMS = [form.replace("\n    ", "\n") for form in re.split(r"\n(?! )", FORMS.strip())]

SECRETS = [
    "hunter2",
    "swordfish",
    "Tr0ub4dor",
    "correct-horse-battery",
    "48151623",
    "wJalrXUtnFEMI/K7MDENG/bPxRfiCYzKEY",
    "c3dvcmRmaXNo+/Zg==",
]


def filled(form, secret):
    return re.sub(r"(?<! -)(?<!-s)S(?![A-Za-z_])(?! -p)", lambda _: secret, form)


def spellings(secret):
    """As it is, and as quoting or a payload could have encoded it."""
    raw = secret.encode()
    in_base64 = (base64.b64encode(b"  "[:shift] + raw)[4:-4].decode() for shift in range(3))
    escaped = "".join(f"\\x{byte:02x}" for byte in raw)
    return [
        secret,
        raw.hex(),
        escaped,
        escaped.replace("\\", "\\\\"),
        *filter(lambda b: len(b) > 7, in_base64),
    ]
